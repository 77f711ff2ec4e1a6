// On one rank: an error handler that throws, and a callback that calls MPI.
#include <mpi.h>

#include <cstdio>
#include <stdexcept>

static void on_error(MPI_Comm *, int *, ...) { throw std::runtime_error("caught"); }

static int on_free(MPI_Comm, int, void *, void *) { return MPI_Barrier(MPI_COMM_SELF); }

[[gnu::noinline]] static void deeper() {
    volatile char room[4096] = {};
    MPI_Barrier(MPI_COMM_WORLD);  // deeper
    room[0] = 1;
}

int main(int argc, char **argv) {
    MPI_Errhandler handler;
    MPI_Comm copy;
    int key;
    MPI_Init(&argc, &argv);
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    try {
        MPI_Send(&key, 1, MPI_INT, 1000, 0, MPI_COMM_WORLD);
    } catch (const std::exception &error) {
        std::puts(error.what());
    }
    deeper();
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_free, &key, nullptr);
    MPI_Comm_set_attr(copy, key, nullptr);
    MPI_Comm_free(&copy);
    return MPI_Finalize();
}
