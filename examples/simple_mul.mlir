// Multiplies two vectors of 1024 floats, element by element.
func.func @simple_mul(%a: tensor<1024xf32> {iree.abi.name = "a"}, %b: tensor<1024xf32> {iree.abi.name = "b"})
    -> (tensor<1024xf32> {iree.abi.name = "product"}) {
  %empty = tensor.empty() : tensor<1024xf32>
  %product = linalg.map { arith.mulf } ins(%a, %b : tensor<1024xf32>, tensor<1024xf32>) outs(%empty : tensor<1024xf32>)
  return %product : tensor<1024xf32>
}
