// A line is the elements of a tensor that differ only on some adjacent axes. The threads along x of a block share
// one. They are a power of two, and more than a warp of them have the block to themselves.

constexpr int MAX_THREADS = 1024;

struct Lines {
  unsigned count, length;
  Divisor stride;
};

struct Line {
  unsigned number, outer, inner, stride;
  unsigned length;  // zero for the spare threads of the last block, which still take part in joining
  bool exists;

  DEVICE Line(const Lines& lines) : number(blockIdx.x * blockDim.y + threadIdx.y), outer(number) {
    inner = lines.stride.split(outer);
    stride = lines.stride.size;
    exists = number < lines.count;
    length = exists ? lines.length : 0;
  }

  DEVICE unsigned at(unsigned i) const { return at(i, length); }
  // The same in a tensor whose lines have another length.
  DEVICE unsigned at(unsigned i, unsigned other_length) const { return (outer * other_length + i) * stride + inner; }

  // Calls visit(i, value) for this thread's share of the line, with several reads in flight.
  template <class Visit> DEVICE void each(const Element* input, Visit visit) const {
    for (unsigned first = threadIdx.x; first < length; first += 4 * blockDim.x) {
      Element held[4];
      UNROLL for (int j = 0; j < 4; j++) held[j] = input[at(lesser(first + j * blockDim.x, length - 1))];
      UNROLL for (int j = 0; j < 4; j++) {
        if (first + j * blockDim.x < length) visit(first + j * blockDim.x, widen(held[j]));
      }
    }
  }
};

template <class Reducer> DEVICE void join_lanes(Reducer& own, unsigned lanes) {
  for (unsigned distance = 1; distance < lanes; distance *= 2) {
    unsigned words[sizeof(Reducer) / 4];
    memcpy(words, &own, sizeof own);
    UNROLL for (unsigned& word : words) word = __shfl_xor_sync(WHOLE_WARP, word, distance);
    Reducer other;
    memcpy(&other, words, sizeof other);
    own.join(other);
  }
}

// Leaves every thread of a line with the join of them all.
template <class Reducer> DEVICE void join_line(Reducer& own) {
  __shared__ Reducer of_warps[MAX_THREADS / WARP];
  join_lanes(own, lesser<unsigned>(blockDim.x, WARP));
  unsigned warps = blockDim.x / WARP;
  if (warps <= 1) return;
  __syncthreads();
  if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = own;
  __syncthreads();
  own = of_warps[threadIdx.x & (warps - 1)];
  join_lanes(own, warps);
}

// Reduces term(value) over a line.
template <class Reducer, class Term> DEVICE Reducer reduce_line(const Line& line, const Element* input, Term term) {
  Reducer reducer = Reducer::start();
  line.each(input, [&](unsigned i, Value x) { reducer.take(term(x), i); });
  join_line(reducer);
  return reducer;
}

template <class Reducer> DEVICE Reducer reduce_line(const Line& line, const Element* input) {
  return reduce_line<Reducer>(line, input, [](Value x) { return x; });
}
