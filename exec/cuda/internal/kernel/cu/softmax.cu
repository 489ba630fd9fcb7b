KERNEL(MAX_THREADS) softmax(Element* output, const Element* input, const Lines lines, int logarithm) {
  Line line(lines);
  float peak = reduce_line<ReduceMax>(line, input).total;
  float sum = reduce_line<ReduceSum>(line, input, [=](float x) { return expf(x - peak); }).total;
  float log_sum = logf(sum), scale = 1 / sum;
  line.each(input, [&](unsigned i, float x) {
    output[line.at(i)] = narrow<Element>(logarithm ? x - peak - log_sum : expf(x - peak) * scale);
  });
}
