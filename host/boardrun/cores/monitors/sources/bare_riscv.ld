/* 1 MiB into RAM, which is zero at reset, so .bss needs no clearing. */
ENTRY(_start)
SECTIONS {
  . = 0x80100000;
  .text : { KEEP(*(.start)) *(.text .text.*) }
}
