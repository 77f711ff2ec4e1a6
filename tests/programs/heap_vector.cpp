// A library whose vector grows with each `fill`.
#include <vector>

static std::vector<long> numbers;

extern "C" void fill(std::size_t size) {
    for (std::size_t count = size / sizeof(long); count; count--)
        numbers.emplace_back(0) = count;
}
