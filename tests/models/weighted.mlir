util.global private @weights = #flow.parameter.named<"model"::"weights"> : tensor<4xf32>

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %weights = util.global.load @weights : tensor<4xf32>
  %0 = arith.mulf %x, %weights : tensor<4xf32>
  return %0 : tensor<4xf32>
}
