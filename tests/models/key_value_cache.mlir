// As PyTorch exports `cache.add_(x); return cache * scale`.
func.func @step(%cache: !torch.tensor<[4],f32>, %x: !torch.vtensor<[4],f32>, %scale: !torch.tensor<[4],f32>)
    -> !torch.vtensor<[4],f32> {
  %one = torch.constant.int 1
  %old = torch.copy.to_vtensor %cache : !torch.vtensor<[4],f32>
  %factor = torch.copy.to_vtensor %scale : !torch.vtensor<[4],f32>
  %new = torch.aten.add.Tensor %old, %x, %one
      : !torch.vtensor<[4],f32>, !torch.vtensor<[4],f32>, !torch.int -> !torch.vtensor<[4],f32>
  torch.overwrite.tensor.contents %new overwrites %cache : !torch.vtensor<[4],f32>, !torch.tensor<[4],f32>
  %y = torch.aten.mul.Tensor %new, %factor : !torch.vtensor<[4],f32>, !torch.vtensor<[4],f32> -> !torch.vtensor<[4],f32>
  return %y : !torch.vtensor<[4],f32>
}
