// Each function makes IREE touch a tensor by itself, when it is compiled with IREE's own defaults.
util.global private mutable @total = dense<1.0> : tensor<65536xf32>

func.func @pad(%x: tensor<4x4xi16>) -> tensor<6x7xi16> {
  %seven = arith.constant 7 : i16
  %0 = tensor.pad %x low[1, 2] high[1, 1] {
    ^bb0(%i: index, %j: index): tensor.yield %seven : i16
  } : tensor<4x4xi16> to tensor<6x7xi16>
  return %0 : tensor<6x7xi16>
}

func.func @splat(%value: i8, %count: index) -> tensor<?xi8> {
  %0 = flow.tensor.splat %value : tensor<?xi8>{%count}
  return %0 : tensor<?xi8>
}

func.func @slice(%x: tensor<?xi8>, %at: index, %count: index) -> tensor<?xi8> {
  %0 = tensor.extract_slice %x[%at][%count][1] : tensor<?xi8> to tensor<?xi8>
  return %0 : tensor<?xi8>
}

func.func @splice(%x: tensor<8xf32>, %y: tensor<3xf32>) -> tensor<8xf32> {
  %0 = arith.mulf %x, %x : tensor<8xf32>
  %1 = tensor.insert_slice %y into %0[2][3][1] : tensor<3xf32> into tensor<8xf32>
  %2 = arith.addf %1, %1 : tensor<8xf32>
  return %2 : tensor<8xf32>
}

// Doubles until the first element reaches 100, and then stores the number of turns in the last.
func.func @double(%x: tensor<4xi32>) -> tensor<4xi32> {
  %first = arith.constant 0 : index
  %last = arith.constant 3 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %limit = arith.constant 100 : i32
  %end, %turns = scf.while (%a = %x, %n = %zero) : (tensor<4xi32>, i32) -> (tensor<4xi32>, i32) {
    %head = tensor.extract %a[%first] : tensor<4xi32>
    %more = arith.cmpi slt, %head, %limit : i32
    scf.condition(%more) %a, %n : tensor<4xi32>, i32
  } do {
  ^bb0(%a: tensor<4xi32>, %n: i32):
    %b = arith.addi %a, %a : tensor<4xi32>
    %m = arith.addi %n, %one : i32
    scf.yield %b, %m : tensor<4xi32>, i32
  }
  %0 = flow.tensor.store %turns, %end[%last] : tensor<4xi32>
  return %0 : tensor<4xi32>
}

// Adds to a large global, and returns its first element.
func.func @add(%x: tensor<f32>) -> tensor<1xf32> {
  %old = util.global.load @total : tensor<65536xf32>
  %empty = tensor.empty() : tensor<65536xf32>
  %wide = linalg.broadcast ins(%x : tensor<f32>) outs(%empty : tensor<65536xf32>) dimensions = [0]
  %new = arith.addf %old, %wide : tensor<65536xf32>
  util.global.store %new, @total : tensor<65536xf32>
  %0 = tensor.extract_slice %new[0][1][1] : tensor<65536xf32> to tensor<1xf32>
  return %0 : tensor<1xf32>
}

// Negates, overwrites the second element behind the back of IREE's compiler, and doubles.
func.func @poke(%x: tensor<4xf32>) -> tensor<4xf32> {
  %second = arith.constant 4 : index
  %nine = arith.constant 9.0 : f32
  %0 = arith.negf %x : tensor<4xf32>
  %view = hal.tensor.export %0 : tensor<4xf32> -> !hal.buffer_view
  %buffer = hal.buffer_view.buffer<%view : !hal.buffer_view> : !hal.buffer
  hal.buffer.store<%buffer : !hal.buffer>[%second] value(%nine : f32)
  %opaque = util.optimization_barrier %view : !hal.buffer_view
  %1 = hal.tensor.import %opaque : !hal.buffer_view -> tensor<4xf32>
  %2 = arith.addf %1, %1 : tensor<4xf32>
  return %2 : tensor<4xf32>
}
