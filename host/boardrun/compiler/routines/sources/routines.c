// One file, so that it makes one piece of bitcode.
#include "floats.h"
#include "integers.h"
