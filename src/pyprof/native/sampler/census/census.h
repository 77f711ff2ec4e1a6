/* The graph of a running CPython's objects, from 3.11, for `pyprof heap`. The process is only read, and never stopped,
 * so any object may be freed meanwhile. All its memory is untrusted: work and memory have budgets, and nothing recurses.
 * A census belongs to one thread, but any may ask for its progress. It allocates, and takes no lock.
 * After changing a type, run scripts/generate_layouts.py. */
#pragma once

#include <stdatomic.h>

#include "sampler/resident/resident.h"

/* What the whole analysis needs at its peak. */
#define BYTES_PER_NODE 64
#define BYTES_PER_EDGE 8
#define MOST_TYPES (1u << 20)
#define MOST_PATH_NODES 32
#define MANY_REFERENCES 255
#define LAST_EDGE (1u << 31)

/* These nodes are no objects. The last two hold what no variable leads to. */
enum holder_node { NODE_ROOT, NODE_NO_VARIABLE, NODE_GARBAGE };
#define FIRST_OBJECT (NODE_GARBAGE + 1)

/* A node has no type until it is read, and keeps none if no object was there. */
enum { NO_TYPE, TYPE_OF_HOLDER, TYPE_OF_FRAME, FIRST_TYPE };

/* The built-in base that decides where an object keeps its references and its buffers. Ranges of these are tested. */
enum shape {
    SHAPE_PLAIN,
    SHAPE_LEAF,
    SHAPE_STR,
    SHAPE_BYTES,
    SHAPE_INT,
    SHAPE_TUPLE,
    SHAPE_LIST,
    SHAPE_DICT,
    SHAPE_ORDERED_DICT,
    SHAPE_SET,
    SHAPE_DEQUE,
    SHAPE_SIMPLE_QUEUE,
    SHAPE_BYTEARRAY,
    SHAPE_ARRAY,
    SHAPE_NDARRAY,
    SHAPE_STRING_IO,
    SHAPE_CTYPES,
    SHAPE_WEAK_REFERENCE,
    SHAPE_MODULE,
    SHAPE_TYPE,
    SHAPE_CODE,
    SHAPE_GENERATOR,
    SHAPE_FRAME,
    SHAPE_GREENLET,
};

/* Offsets in a type object, from the end of its header. */
enum { TP_NAME = 8, TP_BASIC_SIZE = 16, TP_ITEM_SIZE = 24, TP_FLAGS = 152, TP_WEAK_LIST = 192, TP_BASE = 240 };
enum { TP_DICT_OFFSET = 272 };
enum { INLINE_VALUES = 1 << 2, MANAGED_WEAK_LIST = 1 << 3, MANAGED_DICT = 1 << 4, HEAP_TYPE = 1 << 9 };
enum { TYPE_IS_READY = 1 << 12, HAS_GC = 1 << 14 };
#define TYPE_IS_METATYPE (1u << 31)

struct type {
    uint64_t address, flags;
    enum shape shape;
    uint32_t basic_bytes, item_bytes;
    uint32_t prefix_bytes; /* before the object, in its block */
    uint32_t fields_from;  /* where the fields start that its shape does not cover */
    int64_t weak_list, dict_offset;
};

struct node {
    uint64_t address : 48;                         /* a frame's is odd */
    uint64_t references : 8, known_references : 8; /* by its own count, and by the edges; up to MANY_REFERENCES */
    uint64_t size : 40, type : 20;
    uint64_t is_certain : 1; /* something that holds only objects pointed to it */
    uint64_t is_tracked : 1, is_garbage : 1;
    uint64_t is_shared : 1; /* several variables lead to it, and none is it */
};

struct census_limits {
    uint64_t memory_bytes; /* for the census itself */
    uint64_t slots;        /* how many words of containers may be read */
};

struct census_outcome {
    uint64_t is_too_large, objects, bytes;
    uint64_t vanished;           /* objects that were freed between being found and being read */
    uint64_t changed_containers; /* that kept moving, or made no sense */
    uint64_t rechecked, gone;    /* a sample of the objects, read again at the end */
    uint64_t read_ns;
    uint64_t main_globals; /* the address of __main__'s dict */
};

struct census_node {
    uint64_t address, type /* its address; 0 for a frame or a holder_node */;
    uint64_t retained_bytes; /* once they are ranked */
    uint64_t code, globals;  /* of a frame */
    uint32_t dominator, group;
};

/* What one of the queries gives. Each says what the fields are. */
struct census_row {
    uint64_t key, type, count, bytes;
};

typedef VECTOR(uint32_t) id_vector;
typedef VECTOR(struct census_row) row_vector;

/* The edges that end at each node. */
struct predecessors {
    uint32_t *first, *nodes;
};

struct census {
    struct heap heap;
    struct pagemap pagemap;
    uint64_t runtime, header; /* the size of an object's */
    bool is_free_threaded;
    VECTOR(struct range) data; /* the private and writable mappings, in order */
    uint64_t data_bytes, unchecked_bytes /* of buffers that may yet be looked up in the pagemap */;
    struct census_limits limits;
    struct census_outcome outcome;
    _Atomic uint64_t nodes_done, nodes_known;
    atomic_bool is_cancelled;

    VECTOR(struct type) types;
    struct table type_ids;   /* by address */
    struct table frames;     /* by (node, 0) the code, and by (node, 1) the globals */
    struct table list_heads; /* of the collector's generations */
    struct table watched;    /* blocks whose owners are wanted */
    row_vector owners;       /* key: the node; bytes: the address of a watched block */
    row_vector untouched;    /* key: the node; bytes: how much of its buffer is neither resident nor swapped */

    VECTOR(struct node) nodes;
    id_vector first_edge, edges; /* a node's last has LAST_EDGE set; 0 for a node with none */
    uint32_t *ids;               /* a hash table of the nodes by address, during the walk */
    size_t id_mask;
    uint64_t round_epoch;   /* the heap's, as the round began */
    uint32_t current;       /* the node that is being read */
    uint64_t current_bytes; /* its size so far */

    uint32_t *parent; /* on a shortest path from a root */
    struct predecessors predecessors;
    id_vector order; /* each node after its dominator, from index 1 */
    uint32_t *dominator, *variable, *group;
    uint64_t *retained;
    struct table examples; /* by group */
    row_vector rows;       /* the last query's */
};

/* `data` has `count` ranges. NULL if the snapshot found no such runtime, or the memory cannot be opened. */
EXPORTED struct census *pyprof_census_new(struct sampler *sampler, pid_t pid, pid_t tid, uint64_t runtime,
                                          const struct range *data, size_t count, const struct census_limits *limits);
/* Before the walk. */
EXPORTED void pyprof_census_watch(struct census *census, uint64_t block);
/* Reads the objects and finds their paths. Unless there were too many, nodes and paths can then be asked for. */
EXPORTED void pyprof_census_walk(struct census *census, struct census_outcome *outcome);
/* Finds the dominators. */
EXPORTED void pyprof_census_rank(struct census *census);
EXPORTED uint64_t pyprof_census_permille(struct census *census);
/* Any thread may call it. The walk then ends as one of too many objects does. */
EXPORTED void pyprof_census_cancel(struct census *census);
EXPORTED void pyprof_census_node(struct census *census, uint32_t id, struct census_node *node);
/* The start of a node's path, without the root. Returns how many nodes it wrote. */
EXPORTED size_t pyprof_census_path(struct census *census, uint32_t id, uint32_t path[MOST_PATH_NODES]);
EXPORTED void pyprof_census_free(struct census *census);

/* queries.c. Each returns a number of rows, which last until the next query. */
/* key: the number of them that the collector tracks. */
EXPORTED size_t pyprof_census_types(struct census *census, struct census_row **rows);
EXPORTED size_t pyprof_census_owners(struct census *census, struct census_row **rows);
EXPORTED size_t pyprof_census_untouched(struct census *census, struct census_row **rows);
/* The nodes that keep so much alive, near enough to the root, each after its dominator. key: the node. */
EXPORTED size_t pyprof_census_heavy(struct census *census, uint64_t least_bytes, struct census_row **rows);
/* Puts each node in the group of the nearest of `holders` that dominates it. Shared nodes that have none are grouped by
 * the two variables that lead to them, under the id of one of them. key: the group. It has a row for each type. */
EXPORTED size_t pyprof_census_group(struct census *census, const uint32_t *holders, size_t count, uint64_t least_bytes,
                                    struct census_row **rows);
/* A typical one of the shared nodes in a group. */
EXPORTED uint32_t pyprof_census_example(struct census *census, uint32_t group);
/* For a shared node, one that points to it and that another variable leads to than its parent; or 0. */
EXPORTED uint32_t pyprof_census_other_parent(struct census *census, uint32_t id);

#define FOR_EDGES(target, census, node)                                   \
    for (uint32_t at_ = (census)->first_edge.items[node], target;         \
         at_ && (target = (census)->edges.items[at_] & ~LAST_EDGE, true); \
         at_ = (census)->edges.items[at_] & LAST_EDGE ? 0 : at_ + 1)

static inline uint32_t *new_ids(size_t count) { return must(calloc(count, sizeof(uint32_t))); }

static inline uint64_t word_at(struct census *census, uint64_t address) { return heap_word(&census->heap, address); }

static inline uint64_t field_of(struct census *census, uint64_t object, uint64_t offset) {
    return word_at(census, object + census->header + offset);
}

/* graph.c */
enum certainty {
    CERTAIN,
    GUESSED, /* a word of a C structure, which may be anything */
};

bool is_data(const struct census *census, uint64_t address);
/* The node at an address, which is added if it is new. 0 if no object can be there. */
uint32_t node_of(struct census *census, uint64_t address, enum certainty certainty);
static inline uint32_t frame_node_of(struct census *census, uint64_t frame) {
    return frame && frame % 8 == 0 ? node_of(census, frame | 1, CERTAIN) : 0;
}
/* A node's edges are added in one go, between these two. */
void edges_begin(struct census *census, uint32_t id);
void edge_to_node(struct census *census, uint32_t id);
void edges_end(struct census *census);
void edge_to(struct census *census, uint64_t address, enum certainty certainty);
/* Edges to `count` words, `stride` bytes apart. False if that is past the budget, or they cannot be read. */
bool edges_to_slots(struct census *census, uint64_t first, uint64_t count, uint64_t stride, enum certainty certainty);
bool spend_slots(struct census *census, uint64_t count);
/* Adds a block to the current node's size. */
void own_block(struct census *census, uint64_t start, uint64_t size);

/* types.c. The id of the type of the live object at an address, or NO_TYPE. */
uint32_t live_type(struct census *census, uint64_t object, uint64_t *references);
bool has_shape(struct census *census, uint64_t object, enum shape shape);

/* objects.c: reads the current node's size and edges. */
void object_read(struct census *census, uint64_t object, struct type type);

/* containers.c. False if it made no sense. */
bool container_read(struct census *census, uint64_t object, const struct type *type);
/* A dict's values, or an instance's, which lie apart from the keys that its class shares. */
bool split_values_read(struct census *census, uint64_t keys, uint64_t values);
/* From 3.13: four counts, the values, and a byte for each that gives their order. */
static inline uint64_t values_bytes(uint64_t capacity) { return 8 + 8 * capacity + ((capacity + 7) & ~7ull); }

/* frames.c */
bool frame_read(struct census *census, uint64_t frame);
/* Edges to a frame and its callers. False if the chain ends at something that is no frame. */
bool edges_to_frames(struct census *census, uint64_t innermost);
/* Of a generator, a frame object or a greenlet. Returns the size of a frame that is part of the object. */
uint64_t frame_owner_read(struct census *census, uint64_t object, const struct type *type);
/* Where the fields end that come before such a frame. */
uint64_t frame_owner_fields_end(struct census *census, const struct type *type);

/* roots.c */
void roots_find(struct census *census);
/* Of a free-threaded build. */
void containers_find(struct census *census);
/* Whether the collector tracks an object. Its neighbours on the collector's list are added as nodes. */
bool follow_collector(struct census *census, uint64_t object);

/* walk.c, paths.c and dominators.c */
void walk_objects(struct census *census);
void paths_find(struct census *census);
void dominators_find(struct census *census);
