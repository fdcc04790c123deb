// A mutable global that starts as a parameter, as a KV cache does. IREE updates the parameter's own memory.
util.global private mutable @state = #flow.parameter.named<"model"::"state"> : tensor<2048xf32>

// A strided slice takes a kernel.
func.func @write_by_kernel(%x: tensor<4xf32>) {
  %old = util.global.load @state : tensor<2048xf32>
  %new = tensor.insert_slice %x into %old[0] [4] [2] : tensor<4xf32> into tensor<2048xf32>
  util.global.store %new, @state : tensor<2048xf32>
  return
}

func.func @write_by_copy(%x: tensor<4xf32>) {
  %old = util.global.load @state : tensor<2048xf32>
  %new = tensor.insert_slice %x into %old[8] [4] [1] : tensor<4xf32> into tensor<2048xf32>
  util.global.store %new, @state : tensor<2048xf32>
  return
}

func.func @read() -> (tensor<2048xf32>, tensor<2048xf32>) {
  %state = util.global.load @state : tensor<2048xf32>
  %doubled = arith.addf %state, %state : tensor<2048xf32>
  return %state, %doubled : tensor<2048xf32>, tensor<2048xf32>
}
