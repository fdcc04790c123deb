"""`rtl:`: a core's own RTL, simulated cycle by cycle with Verilator."""
