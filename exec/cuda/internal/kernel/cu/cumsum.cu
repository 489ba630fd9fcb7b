// Each thread totals a stretch of the line, adds the totals of the threads before it, and goes over it again.
KERNEL(MAX_THREADS) cumsum(Element* output, const Element* input, const Lines lines, int exclusive, int reverse) {
  __shared__ Value of_threads[MAX_THREADS];
  Line line(lines);
  unsigned stretch = (line.length + blockDim.x - 1) / blockDim.x;
  unsigned from = threadIdx.x * stretch, to = lesser(from + stretch, line.length);
  auto at = [&](unsigned i) { return line.at(reverse ? line.length - 1 - i : i); };

  Value total = 0, *totals = of_threads + threadIdx.y * blockDim.x;
  for (unsigned i = from; i < to; i++) total = Add(total, widen(input[at(i)]));
  totals[threadIdx.x] = total;
  __syncthreads();

  total = 0;
  for (unsigned thread = 0; thread < threadIdx.x; thread++) total = Add(total, totals[thread]);
  for (unsigned i = from; i < to; i++) {
    Value before = total;
    total = Add(total, widen(input[at(i)]));
    output[at(i)] = narrow<Element>(exclusive ? before : total);
  }
}
