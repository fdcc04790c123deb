SECTIONS { .text 0 : { *(.text) } }
ENTRY(launch)
