"""Our own code for operators that IREE or a converter lacks or gets wrong. Python writes it as MLIR, for any core."""
