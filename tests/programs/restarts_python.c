/* Starts and ends a libpython three times, and runs some code in each. With a third argument it also unloads it,
 * and keeps it from coming back to the same address. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/mman.h>

int main(int count, char **words) {
    for (int life = 0; life < 3; life++) {
        void *library = dlopen(words[1], RTLD_NOW | RTLD_GLOBAL);
        void (*initialize)(void) = dlsym(library, "Py_Initialize"), (*finalize)(void) = dlsym(library, "Py_Finalize");
        int (*run)(const char *) = dlsym(library, "PyRun_SimpleString");
        Dl_info found;
        dladdr(run, &found);
        initialize();
        if (run(words[2])) return 1;
        finalize();
        if (count > 3 && !dlclose(library)) mmap(found.dli_fbase, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    return 0;
}
