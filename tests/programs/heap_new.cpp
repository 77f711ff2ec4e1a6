// Every form of new, in amounts that the tests know by construction.
#include <cstdint>
#include <cstdlib>
#include <new>
#include <vector>

#define APART extern "C" __attribute__((noipa))

extern "C" __attribute__((weak)) void *mi_malloc(std::size_t);

struct Plain { char bytes[200]; };
struct alignas(128) Aligned { char bytes[256]; };

template <class T> __attribute__((noipa)) T *seen(T *block) { return block; }

APART void by_new() { delete seen(new Plain); }
APART void by_array() { delete[] seen(new char[300]); }
APART void by_nothrow() { delete[] seen(new (std::nothrow) char[400]); }
APART void by_aligned() { delete seen(new Aligned); }
APART void by_vector() { seen(std::vector<int>(125).data()); }
APART void forgets() { for (int i = 0; i < 5000; i++) seen(new Plain); }

APART bool throws(std::size_t too_much) {
    try {
        seen(new char[too_much]);
    } catch (const std::bad_alloc &) {
        return true;
    }
    return false;
}

int main(int, char **words) {
    forgets();
    for (int i = std::atoi(words[1]); i--;) by_new(), by_array(), by_nothrow(), by_aligned(), by_vector();
    // mimalloc, built as C, aborts where it should throw.
    return !mi_malloc && !throws(std::size_t{1} << 47);
}
