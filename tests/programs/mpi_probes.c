/* Prints which MPI functions it can find: as weak symbols, through dlsym, and in the library that it is given,
 * which it loads privately. Then it starts and ends that MPI. */
#include <dlfcn.h>
#include <stdio.h>

#define NAMES(X) X(MPI_Init) X(PMPI_Init) X(MPI_Send) X(MPI_Send_c) X(MPI_Isendrecv) X(MPI_Allreduce_init) X(mpi_send_)
#define DECLARE(name) extern int name() __attribute__((weak));
#define PROBE(name) printf(#name " %d %d %d\n", !!name, !!dlsym(RTLD_DEFAULT, #name), library && dlsym(library, #name));

NAMES(DECLARE)

int main(int argc, char **argv) {
    void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    NAMES(PROBE)
    if (!library) return argc > 1;
    int (*init)(void *, void *) = dlsym(library, "MPI_Init"), (*finalize)(void) = dlsym(library, "MPI_Finalize");
    return init(NULL, NULL) || finalize();
}
