/* What differs between the three binary interfaces of MPI: the values in their mpi.h, and their statuses. */
#include "agent/mpi/state.h"

struct mpi_library mpi_library;

enum { LONGEST_VERSION = 8192 };

enum abi mpi_recognise(const struct library *library) {
    if (library_symbol(library, "ompi_mpi_comm_world")) return ABI_OPEN_MPI;
    /* Programs link to this function as MPI_DUP_FN, so every library with MPICH's interface has it. */
    if (library_symbol(library, "MPIR_Dup_fn")) return ABI_MPICH;
    return library_symbol(library, "PMPI_Abi_get_version") ? ABI_STANDARD : ABI_NONE;
}

/* The program has its own copy of the objects that it names, and then the library uses that one. */
static word object(const char *name) { return (word)library_symbol(NULL, name); }

static void know_open_mpi(struct mpi_library *it) {
    it->world = object("ompi_mpi_comm_world"), it->null_comm = object("ompi_mpi_comm_null");
    it->null_type = object("ompi_mpi_datatype_null"), it->no_op = object("ompi_mpi_op_no_op");
    it->null_window = object("ompi_mpi_win_null");
    it->in_place = 1, it->no_status = 0;
    it->proc_null = -2, it->any_source = -1, it->any_tag = -1, it->root = -4, it->multiple = 3;
    it->cart = 1, it->graph = 2, it->dist_graph = 3;
    it->status_size = 24, it->source_at = 0;
}

static void know_mpich(struct mpi_library *it) {
    it->world = 0x44000000, it->null_comm = 0x04000000, it->null_type = 0x0c000000, it->no_op = 0x5800000e;
    it->null_window = 0x20000000, it->in_place = (word)-1, it->no_status = 1;
    it->proc_null = -1, it->any_source = -2, it->any_tag = -1, it->root = -3, it->multiple = 3;
    it->cart = 2, it->graph = 1, it->dist_graph = 3;
    it->status_size = 20, it->source_at = 8;
}

static void know_standard(struct mpi_library *it) {
    it->world = 0x101, it->null_comm = 0x100, it->null_type = 0x200, it->no_op = 0x3d, it->byte = 0x247;
    it->null_window = 0x110, it->in_place = 1, it->no_status = 0;
    it->proc_null = -3, it->any_source = -1, it->any_tag = -2, it->root = -4, it->multiple = 4096;
    it->cart = 211, it->graph = 212, it->dist_graph = 213;
    it->status_size = 32, it->source_at = 0;
}

static bool find_queries(struct mpi_library *it) {
#define FIND(name) (it->ask.name = library_symbol(it->library, "PMPI_" #name))
    FIND(Group_from_session_pset);
    FIND(Type_size_x);
    return FIND(Initialized) && FIND(Finalized) && FIND(Query_thread) && FIND(Type_size) && FIND(Type_get_name) &&
           FIND(Comm_test_inter) && FIND(Comm_group) && FIND(Comm_remote_group) && FIND(Win_get_group) &&
           FIND(Group_size) && FIND(Group_rank) && FIND(Group_free) && FIND(Group_translate_ranks) &&
           FIND(Topo_test) && FIND(Cartdim_get) && FIND(Cart_shift) && FIND(Graph_neighbors_count) &&
           FIND(Dist_graph_neighbors_count) && FIND(Test_cancelled) &&
           ((it->ask.Get_elements_x = library_symbol(it->library, "PMPI_Get_count_c")) || FIND(Get_elements_x));
}

/* The two functions that it calls work before MPI_Init. */
bool mpi_learn(char *name, size_t size) {
    struct mpi_library *it = &mpi_library;
    int (*get_abi)(int *, int *) = library_symbol(it->library, "PMPI_Abi_get_version");
    int (*get_version)(char *, int *) = library_symbol(it->library, "PMPI_Get_library_version");
    int major = -1, minor, length;
    if (get_abi) get_abi(&major, &minor);
    it->abi = major == 1 ? ABI_STANDARD : mpi_recognise(it->library);
    if ((it->abi == ABI_STANDARD) != (major > 0) || major > 1 || !get_version || !find_queries(it)) return false;
    it->narrow = it->abi == ABI_MPICH;
    (it->abi == ABI_OPEN_MPI ? know_open_mpi : it->abi == ABI_MPICH ? know_mpich : know_standard)(it);
    char *version = must(calloc(1, LONGEST_VERSION + 1));
    get_version(version, &length);
    it->is_mpich = it->abi == ABI_MPICH || strstr(version, "MPICH");
    memcpy(name, version, size);
    free(version);
    return true;
}

uint64_t mpi_bytes(int64_t count, word type) {
    if (count <= 0 || !(type = mpi_handle(type)) || type == mpi_library.null_type) return 0;
    int narrow = 0;
    mpi_library.ask.Type_size(type, &narrow);
    int64_t size = narrow;
    if (size < 0 && mpi_library.ask.Type_size_x) mpi_library.ask.Type_size_x(type, &size);
    return size > 0 ? (uint64_t)count * size : 0;
}

/* Open MPI leaves the mark of cancellation unset in the status of a read. */
int64_t mpi_status_bytes(const void *status, bool is_message) {
    const char *bytes = status;
    if (mpi_library.abi == ABI_OPEN_MPI) return is_message && load32(bytes + 12) ? -1 : (int64_t)load64(bytes + 16);
    if (mpi_library.abi == ABI_MPICH) {
        uint32_t high = load32(bytes + 4);
        return is_message && high & 1 ? -1 : (int64_t)(high >> 1) << 32 | load32(bytes);
    }
    int64_t count = 0;
    int cancelled = 0;
    mpi_unlock();
    if (is_message) mpi_library.ask.Test_cancelled(status, &cancelled);
    if (!cancelled) mpi_library.ask.Get_elements_x(status, mpi_library.byte, &count);
    mpi_lock();
    return cancelled ? -1 : MAX(count, 0);
}
