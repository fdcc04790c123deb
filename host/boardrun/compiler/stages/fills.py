"""Makes IREE's fill kernels cost what a memset does. Its own take three instructions for each byte, on any core."""

import re
from typing import Any

from iree.compiler import ir

from boardrun.rewriting.operations import index_value, nested
from boardrun.rewriting.slices import slice_parts

_KERNEL = re.compile(r"__builtin_(fill|splat)_i(8|16|32)$")
_STORE = "iree_tensor_ext.dispatch.tensor.store"
# Single elements up to a whole word, then blocks of 16 words, then words, then the elements that remain.
_BODY = """
func.func @fill(%value: {type}, %base_bytes: index, %offset: index, %count: index) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %bytes = arith.constant {bytes} : index
  %in_word = arith.constant {in_word} : index
  %base = arith.divui %base_bytes, %bytes : index
  %start = arith.addi %base, %offset : index
  %end = arith.addi %start, %count : index
  %first_word = arith.ceildivui %start, %in_word : index
  %last_word = arith.divui %end, %in_word : index
  %end_word = arith.maxui %first_word, %last_word : index
  %word_count = arith.subi %end_word, %first_word : index
  %odd_words = arith.remui %word_count, %c16 : index
  %blocks_end = arith.subi %end_word, %odd_words : index
  %aligned = arith.muli %first_word, %in_word : index
  %head_end = arith.minui %aligned, %end : index
  %tail = arith.muli %end_word, %in_word : index
  %elements = hal.interface.binding.subspan {binding} : memref<?x{type}>{{%end}}
  %words = hal.interface.binding.subspan {binding} : memref<?xi32>{{%end_word}}
  %wide = arith.extui %value : {type} to i64
  %low = arith.trunci %wide : i64 to i32
  %copies = arith.constant {copies} : i32
  %word = arith.muli %low, %copies : i32
  %block = vector.broadcast %word : i32 to vector<16xi32>
  scf.for %at = %start to %head_end step %c1 {{ memref.store %value, %elements[%at] : memref<?x{type}> }}
  scf.for %at = %first_word to %blocks_end step %c16 {{
    vector.store %block, %words[%at] : memref<?xi32>, vector<16xi32>
  }}
  scf.for %at = %blocks_end to %end_word step %c1 {{ memref.store %word, %words[%at] : memref<?xi32> }}
  scf.for %at = %tail to %end step %c1 {{ memref.store %value, %elements[%at] : memref<?x{type}> }}
  return
}}
"""


def widen_fills(module: Any) -> bool:
    """Rewrites the fills of a module at the stage executable-sources, and returns whether it had any."""
    kernels = (x for x in nested(module) if x.name == "func.func" and _KERNEL.match(x.attributes["sym_name"].value))
    stores = [each for kernel in kernels for each in nested(kernel) if each.name == _STORE]
    with module.context:
        return sum(map(_widen, stores)) > 0


def _widen(store: Any) -> bool:
    fill, target = (getattr(value.owner, "operation", None) for value in list(store.operands)[:2])
    if not (fill and target and (fill.name, target.name) == ("linalg.fill", "hal.interface.binding.subspan")):
        return False
    (offset,), (count,), strides = slice_parts(store)
    value = fill.operands[0]
    attributes = target.attributes
    if strides != [1] or "alignment" not in attributes or attributes["alignment"].value < 4:
        return False
    binding = f"layout({attributes['layout']}) binding({attributes['binding'].value}) alignment(4) offset(%c0)"
    size = value.type.width // 8
    copies = sum(1 << 8 * at for at in range(0, 4, size))
    source = ir.Module.parse(
        _BODY.format(type=value.type, bytes=size, in_word=4 // size, copies=copies, binding=binding)
    )
    block = source.body.operations[0].regions[0].blocks[0]
    with ir.InsertionPoint(store), store.location:
        base = target.operands[0] if target.attributes["operandSegmentSizes"][0] else 0
        for argument, given in zip(block.arguments, (value, *map(index_value, (base, offset, count))), strict=True):
            argument.replace_all_uses_with(given)
    for operation in list(block)[:-1]:
        operation.move_before(store)
    for each in (store, fill, target):
        each.erase()
    return True
