#pragma once

#include "walk/eh_frame.h"

section_unpacker section_unpack;
