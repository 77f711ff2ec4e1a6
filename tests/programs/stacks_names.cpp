// Spins under a method and a template.
#include <ctime>

volatile long sink;

namespace shop {
template <typename T> __attribute__((noipa)) void grind(T rounds) {
    for (T round = 0; round < rounds; round++) sink = sink + round;
}

struct Mill {
    __attribute__((noipa)) void run() const {
        while (std::clock() < CLOCKS_PER_SEC / 3) grind(100000);
    }
};
}  // namespace shop

int main() { shop::Mill().run(); }
