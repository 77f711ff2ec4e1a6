void through_c(void (*callback)(void)) { callback(); }
