// Stands between a module and those functions of IREE that allocate or touch a tensor. See interposer.py.
// `make proto` compiles it. It is bytecode, because a module in Python can take neither i32 nor a variadic list.
!allocator = !vm.ref<!hal.allocator>
!buffer = !vm.ref<!hal.buffer>
!commands = !vm.ref<!hal.command_buffer>
!device = !vm.ref<!hal.device>
!executable = !vm.ref<!hal.executable>
!fence = !vm.ref<!hal.fence>
!file = !vm.ref<!hal.file>

vm.module public @own {
  vm.import private @python.transfer_format() -> !vm.buffer
  vm.import private @python.transfer_library() -> !vm.buffer
  vm.import private @python.allocate(%size: i64) -> !buffer
  vm.import private @python.fetch(%buffer: !buffer, %offset: i64, %length: i64)
  vm.import private @python.note_change(%buffer: !buffer, %offset: i64, %length: i64)
  vm.import private @python.fill(%buffer: !buffer, %offset: i64, %length: i64, %pattern: i64, %pattern_length: i64)
  vm.import private @python.copy(%source: !buffer, %from: i64, %target: !buffer, %to: i64, %length: i64)

  vm.import private @hal.buffer.length(%buffer: !buffer) -> i64
  vm.import private @hal.buffer.load(%buffer: !buffer, %offset: i64, %length: i32) -> i32
  vm.import private @hal.buffer.store(%value: i32, %buffer: !buffer, %offset: i64, %length: i32)
  vm.import private @hal.command_buffer.create(
      %device: !device, %modes: i32, %categories: i32, %affinity: i64, %slots: i32) -> !commands
  vm.import private @hal.command_buffer.dispatch(
      %commands: !commands, %executable: !executable, %function: i64, %x: i32, %y: i32, %z: i32, %flags: i64,
      %constants: i32 ..., %bindings: tuple<i32, i32, !buffer, i64, i64> ...)
  vm.import private @hal.device.queue.barrier(
      %device: !device, %affinity: i64, %wait: !fence, %signal: !fence, %flags: i64)
  vm.import private @hal.device.queue.read(
      %device: !device, %affinity: i64, %wait: !fence, %signal: !fence, %file: !file, %from: i64, %target: !buffer,
      %to: i64, %length: i64, %flags: i64)
  vm.import private @hal.devices.get(%index: i32) -> !device
  vm.import private @hal.executable.create(
      %device: !device, %affinity: i64, %format: !vm.buffer, %data: !vm.buffer, %constants: !vm.buffer) -> !executable
  vm.import private optional @io_parameters.gather(
      %device: !device, %affinity: i64, %wait: !fence, %signal: !fence, %scope: !vm.buffer, %target: !buffer,
      %key_table: !vm.buffer, %keys: !vm.buffer, %spans: !vm.buffer)

  // A command buffer runs later, and perhaps often. So its fills and copies are recorded as dispatches, of the kernels
  // 0 and 1 of this executable, which lead to Python.
  vm.global.ref private mutable @transfers : !executable
  vm.initializer {
    %first = vm.const.i32.zero
    %any_queue = vm.const.i64 -1
    %no_constants = vm.const.ref.zero : !vm.buffer
    %device = vm.call @hal.devices.get(%first) : (i32) -> !device
    %format = vm.call @python.transfer_format() : () -> !vm.buffer
    %library = vm.call @python.transfer_library() : () -> !vm.buffer
    %transfers = vm.call @hal.executable.create(%device, %any_queue, %format, %library, %no_constants)
        : (!device, i64, !vm.buffer, !vm.buffer, !vm.buffer) -> !executable
    vm.global.store.ref %transfers, @transfers : !executable
    vm.return
  }

  vm.export @create as("command_buffer.create")
  vm.func private @create(%device: !device, %modes: i32, %categories: i32, %affinity: i64, %slots: i32) -> !commands {
    %transfer_and_dispatch = vm.const.i32 3
    %commands = vm.call @hal.command_buffer.create(%device, %modes, %transfer_and_dispatch, %affinity, %slots)
        : (!device, i32, i32, i64, i32) -> !commands
    vm.return %commands : !commands
  }

  vm.export @fill_buffer as("command_buffer.fill_buffer")
  vm.func private @fill_buffer(%commands: !commands, %target: !buffer, %offset: i64, %length: i64, %slot: i32,
                               %pattern: i64, %pattern_length: i32, %flags: i64) {
    %transfers = vm.global.load.ref @transfers : !executable
    %fill = vm.const.i64.zero
    %no_flags = vm.const.i64.zero
    %zero = vm.const.i32.zero
    %one = vm.const.i32 1
    %half = vm.const.i32 32
    %shifted = vm.shr.i64.u %pattern, %half : i64
    %low = vm.trunc.i64.i32 %pattern : i64 -> i32
    %high = vm.trunc.i64.i32 %shifted : i64 -> i32
    vm.call.variadic @hal.command_buffer.dispatch(
        %commands, %transfers, %fill, %one, %one, %one, %no_flags, [%low, %high, %pattern_length],
        [(%zero, %slot, %target, %offset, %length)])
        : (!commands, !executable, i64, i32, i32, i32, i64, i32 ..., tuple<i32, i32, !buffer, i64, i64> ...)
    vm.return
  }

  vm.export @copy_buffer as("command_buffer.copy_buffer")
  vm.func private @copy_buffer(%commands: !commands, %source_slot: i32, %target_slot: i32, %source: !buffer, %from: i64,
                               %target: !buffer, %to: i64, %length: i64, %flags: i64) {
    %transfers = vm.global.load.ref @transfers : !executable
    %copy = vm.const.i64 1
    %no_flags = vm.const.i64.zero
    %zero = vm.const.i32.zero
    %one = vm.const.i32 1
    vm.call.variadic @hal.command_buffer.dispatch(
        %commands, %transfers, %copy, %one, %one, %one, %no_flags, [],
        [(%zero, %source_slot, %source, %from, %length), (%zero, %target_slot, %target, %to, %length)])
        : (!commands, !executable, i64, i32, i32, i32, i64, i32 ..., tuple<i32, i32, !buffer, i64, i64> ...)
    vm.return
  }

  // The driver `local-sync` finishes each operation before it returns. So nothing can come between a barrier and
  // the work that follows it here.
  vm.func private @barrier(%device: !device, %affinity: i64, %wait: !fence, %signal: !fence) {
    %no_flags = vm.const.i64.zero
    vm.call @hal.device.queue.barrier(%device, %affinity, %wait, %signal, %no_flags)
        : (!device, i64, !fence, !fence, i64) -> ()
    vm.return
  }

  vm.export @allocate as("allocator.allocate")
  vm.func private @allocate(%allocator: !allocator, %affinity: i64, %types: i32, %usage: i32, %size: i64) -> !buffer {
    %buffer = vm.call @python.allocate(%size) : (i64) -> !buffer
    vm.return %buffer : !buffer
  }

  vm.export @alloca as("device.queue.alloca")
  vm.func private @alloca(%device: !device, %affinity: i64, %wait: !fence, %signal: !fence, %pool: i64, %types: i32,
                          %usage: i32, %size: i64, %flags: i64) -> !buffer {
    vm.call @barrier(%device, %affinity, %wait, %signal) : (!device, i64, !fence, !fence) -> ()
    %buffer = vm.call @python.allocate(%size) : (i64) -> !buffer
    vm.return %buffer : !buffer
  }

  // The memory is freed with its last reference.
  vm.export @dealloca as("device.queue.dealloca")
  vm.func private @dealloca(%device: !device, %affinity: i64, %wait: !fence, %signal: !fence, %buffer: !buffer,
                            %flags: i64) {
    vm.call @barrier(%device, %affinity, %wait, %signal) : (!device, i64, !fence, !fence) -> ()
    vm.return
  }

  vm.export @fill as("device.queue.fill")
  vm.func private @fill(%device: !device, %affinity: i64, %wait: !fence, %signal: !fence, %target: !buffer,
                        %offset: i64, %length: i64, %pattern: i64, %pattern_length: i32, %flags: i64) {
    vm.call @barrier(%device, %affinity, %wait, %signal) : (!device, i64, !fence, !fence) -> ()
    %width = vm.ext.i32.i64.u %pattern_length : i32 -> i64
    vm.call @python.fill(%target, %offset, %length, %pattern, %width) : (!buffer, i64, i64, i64, i64) -> ()
    vm.return
  }

  vm.export @copy as("device.queue.copy")
  vm.func private @copy(%device: !device, %affinity: i64, %wait: !fence, %signal: !fence, %source: !buffer, %from: i64,
                        %target: !buffer, %to: i64, %length: i64, %flags: i64) {
    vm.call @barrier(%device, %affinity, %wait, %signal) : (!device, i64, !fence, !fence) -> ()
    vm.call @python.copy(%source, %from, %target, %to, %length) : (!buffer, i64, !buffer, i64, i64) -> ()
    vm.return
  }

  // IREE does the rest itself, on the memory of this process.
  vm.export @read as("device.queue.read")
  vm.func private @read(%device: !device, %affinity: i64, %wait: !fence, %signal: !fence, %file: !file, %from: i64,
                        %target: !buffer, %to: i64, %length: i64, %flags: i64) {
    vm.call @hal.device.queue.read(%device, %affinity, %wait, %signal, %file, %from, %target, %to, %length, %flags)
        : (!device, i64, !fence, !fence, !file, i64, !buffer, i64, i64, i64) -> ()
    vm.call @python.note_change(%target, %to, %length) : (!buffer, i64, i64) -> ()
    vm.return
  }

  vm.export @load as("buffer.load")
  vm.func private @load(%buffer: !buffer, %offset: i64, %length: i32) -> i32 {
    %size = vm.ext.i32.i64.u %length : i32 -> i64
    vm.call @python.fetch(%buffer, %offset, %size) : (!buffer, i64, i64) -> ()
    %value = vm.call @hal.buffer.load(%buffer, %offset, %length) : (!buffer, i64, i32) -> i32
    vm.return %value : i32
  }

  vm.export @store as("buffer.store")
  vm.func private @store(%value: i32, %buffer: !buffer, %offset: i64, %length: i32) {
    %size = vm.ext.i32.i64.u %length : i32 -> i64
    vm.call @hal.buffer.store(%value, %buffer, %offset, %length) : (i32, !buffer, i64, i32) -> ()
    vm.call @python.note_change(%buffer, %offset, %size) : (!buffer, i64, i64) -> ()
    vm.return
  }

  vm.export @gather as("gather")
  vm.func private @gather(%device: !device, %affinity: i64, %wait: !fence, %signal: !fence, %scope: !vm.buffer,
                          %target: !buffer, %key_table: !vm.buffer, %keys: !vm.buffer, %spans: !vm.buffer) {
    %start = vm.const.i64.zero
    %length = vm.call @hal.buffer.length(%target) : (!buffer) -> i64
    vm.call @python.fetch(%target, %start, %length) : (!buffer, i64, i64) -> ()
    vm.call @io_parameters.gather(%device, %affinity, %wait, %signal, %scope, %target, %key_table, %keys, %spans)
        : (!device, i64, !fence, !fence, !vm.buffer, !buffer, !vm.buffer, !vm.buffer, !vm.buffer) -> ()
    vm.call @python.note_change(%target, %start, %length) : (!buffer, i64, i64) -> ()
    vm.return
  }
}
