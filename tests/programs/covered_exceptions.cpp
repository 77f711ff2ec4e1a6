// Exceptions, templates and overloads, for -coverage. It is a library too.
#include <stdexcept>
#include <vector>

template <class Number> Number half(Number n) {
    if (n == 3)
        throw std::range_error("three");  // throws
    return n / 2;                         // halves
}

extern "C" int halves(int count) {
    std::vector<double> found;
    for (int i = 0; i < count; i++) {
        try {
            found.push_back(half(i));
            found.push_back(half(i + 0.5));
        } catch (const std::range_error &) {
            found.clear();  // catches
        }
    }
    return found.size();
}
