// Pools by a Reducer, with a thread for each result. With COUNT_PADDING a mean counts the padding too.

KERNEL(ANY_THREADS) pool(decltype(Reducer().result(0))* output, const Element* input, const Window window, unsigned count) {
  unsigned position = thread_in_grid(), channel = position;
  if (position >= count) return;
  Placed placed(window, channel);
  Reducer reducer = Reducer::start();
  int taken = 0;
  _Pragma("unroll TAPS_AT_ONCE") for (int tap = 0; tap < TAPS; tap++) {
    unsigned offset;
    bool inside = placed.find(window, tap, offset);
    unsigned at = channel * window.image_size + offset;
    Element x = inside ? input[at] : Element();
    if (inside) reducer.take(widen(x), at);
    taken += placed.find(window, tap, offset, COUNT_PADDING);
  }
  output[position] = reducer.result(taken);
}
