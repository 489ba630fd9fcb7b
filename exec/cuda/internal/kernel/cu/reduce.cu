KERNEL(MAX_THREADS) reduce(decltype(Reducer().result(0))* output, const Element* input, const Lines lines) {
  Line line(lines);
  Reducer reducer = reduce_line<Reducer>(line, input);
  if (line.exists && threadIdx.x == 0) output[line.number] = reducer.result(line.length);
}
