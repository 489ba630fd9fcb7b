// The lines of a norm are contiguous. Later passes over one find it in the cache.
KERNEL(MAX_THREADS) normalize(IN_PLACE Output output, const Element* input, const Lines lines, float epsilon, int center) {
  constexpr int N = 4;
  Line line(lines);
  unsigned first = line.at(threadIdx.x), end = line.at(line.length);
  auto pending = fetch_run<N>(output, first, blockDim.x, end);
  float mean = center ? reduce_line<ReduceSum>(line, input).total / lines.length : 0;
  float squares = reduce_line<ReduceSum>(line, input, [=](float x) { return (x - mean) * (x - mean); }).total;
  float scale = 1 / sqrtf(squares / lines.length + epsilon);
  while (first < end) {
    Element held[N];
    UNROLL for (int i = 0; i < N; i++) held[i] = input[lesser(first + i * blockDim.x, end - 1)];
    UNROLL for (int i = 0; i < N; i++) pending.store(output, i, (widen(held[i]) - mean) * scale);
    first += N * blockDim.x;
    if (first < end) pending = fetch_run<N>(output, first, blockDim.x, end);
  }
}
