// As PyTorch exports `cache.add_(1); return cache[:1] ** 2`.
func.func @step(%cache: !torch.tensor<[65536],f32>) -> !torch.vtensor<[1],f32> {
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %old = torch.copy.to_vtensor %cache : !torch.vtensor<[65536],f32>
  %new = torch.aten.add.Scalar %old, %one, %one
      : !torch.vtensor<[65536],f32>, !torch.int, !torch.int -> !torch.vtensor<[65536],f32>
  torch.overwrite.tensor.contents %new overwrites %cache : !torch.vtensor<[65536],f32>, !torch.tensor<[65536],f32>
  %first = torch.aten.slice.Tensor %new, %zero, %zero, %one, %one
      : !torch.vtensor<[65536],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[1],f32>
  %y = torch.aten.mul.Tensor %first, %first : !torch.vtensor<[1],f32>, !torch.vtensor<[1],f32> -> !torch.vtensor<[1],f32>
  return %y : !torch.vtensor<[1],f32>
}
