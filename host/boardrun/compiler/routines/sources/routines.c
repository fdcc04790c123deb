// One file, so that it makes one piece of bitcode.
#include "halves.h"
#if __SIZEOF_POINTER__ == 4
#include "floats.h"
#include "integers.h"
#endif
