// Small functions that between them use every way of passing a value.
#same = affine_map<(i) -> (i)>

func.func @mul(%a: tensor<?xf32> {iree.abi.name = "a"}, %b: tensor<?xf32> {iree.abi.name = "b"}) -> tensor<?xf32> {
  %0 = arith.mulf %a, %b : tensor<?xf32>
  return %0 : tensor<?xf32>
}

func.func @sum_and_difference(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %0 = arith.addf %a, %b : tensor<2x3xf32>
  %1 = arith.subf %a, %b : tensor<2x3xf32>
  return %0, %1 : tensor<2x3xf32>, tensor<2x3xf32>
}

// Returns its inputs themselves, so an output must not be written over an input that is yet to be read.
func.func @swap(%a: tensor<?xi8>, %b: tensor<?xi8>) -> (tensor<?xi8>, tensor<?xi8>) {
  return %b, %a : tensor<?xi8>, tensor<?xi8>
}

func.func @square_rank0(%a: tensor<f32>) -> tensor<f32> {
  %0 = arith.mulf %a, %a : tensor<f32>
  return %0 : tensor<f32>
}

func.func @scalars(%n: i32, %x: f32, %wide: i64, %byte: i8) -> (i32, f32, i64, i8, i1) {
  %0 = arith.addi %n, %n : i32
  %1 = arith.mulf %x, %x : f32
  %2 = arith.addi %wide, %wide : i64
  %zero = arith.constant 0 : i8
  %3 = arith.cmpi slt, %byte, %zero : i8
  return %0, %1, %2, %byte, %3 : i32, f32, i64, i8, i1
}

// Adds a * b to its third input, in place.
func.func @accumulate(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>) outs(%c : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}

util.global private mutable @count = 0 : i32
func.func @tick() -> i32 {
  %one = arith.constant 1 : i32
  %0 = util.global.load @count : i32
  %1 = arith.addi %0, %one : i32
  util.global.store %1, @count : i32
  return %1 : i32
}

util.global private mutable @kept = dense<0.0> : tensor<4xf32>
func.func @remember(%a: tensor<4xf32>) {
  util.global.store %a, @kept : tensor<4xf32>
  return
}
func.func @recall() -> tensor<4xf32> {
  %0 = util.global.load @kept : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// Crashes when an index is far out of range, since it promises boardrun that none is.
func.func @gather(%table: tensor<4xf32>, %indices: tensor<1xi32>) -> tensor<1xf32> {
  %empty = tensor.empty() : tensor<1xf32>
  %0 = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%indices : tensor<1xi32>) outs(%empty : tensor<1xf32>) {
  ^bb0(%index: i32, %out: f32):
    %at = arith.index_cast %index : i32 to index
    %stride = arith.constant 4093 : index
    %far = arith.muli %at, %stride : index
    %value = tensor.extract %table[%far] {boardrun.in_range} : tensor<4xf32>
    linalg.yield %value : f32
  } -> tensor<1xf32>
  return %0 : tensor<1xf32>
}

// One kernel that takes turns * turns dependent steps.
func.func @spin(%turns: tensor<1xi32>) -> tensor<1xf32> {
  %empty = tensor.empty() : tensor<1xf32>
  %0 = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%turns : tensor<1xi32>) outs(%empty : tensor<1xf32>) {
  ^bb0(%n: i32, %out: f32):
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %half = arith.constant 0.5 : f32
    %outer = scf.for %i = %c0 to %n step %c1 iter_args(%x = %half) -> f32 : i32 {
      %inner = scf.for %j = %c0 to %n step %c1 iter_args(%y = %x) -> f32 : i32 {
        %scaled = arith.mulf %y, %half : f32
        %next = arith.addf %scaled, %half : f32
        scf.yield %next : f32
      }
      scf.yield %inner : f32
    }
    linalg.yield %outer : f32
  } -> tensor<1xf32>
  return %0 : tensor<1xf32>
}

func.func @takes_a_list(%list: !util.list<i32>) {
  return
}
