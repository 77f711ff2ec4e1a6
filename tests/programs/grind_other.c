#include "grind_inline.h"

unsigned long other(unsigned long value) { return from_header(value) + 2; }
