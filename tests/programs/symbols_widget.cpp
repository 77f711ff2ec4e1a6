// C++ functions whose qualified names the symbol tests know.
volatile long sink;

namespace ns {
struct Widget {
    __attribute__((always_inline)) void nudge(long step) const { sink = sink + step; }
    long spin(long rounds) const;
};

__attribute__((noinline)) long Widget::spin(long rounds) const {
    for (long round = 0; round < rounds; round++)
        nudge(round);
    return sink;
}

template <typename T> __attribute__((noinline)) T turn(T value) { return value * sink; }
}  // namespace ns

int main(int count, char **) { return ns::Widget().spin(count) + ns::turn(count) == 0; }
