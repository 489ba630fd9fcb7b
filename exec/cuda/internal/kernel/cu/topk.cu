// TopK in two kernels: one finds which elements are the best k, and one puts those in order.

constexpr int KEY_BITS = 8 * sizeof(Value);

// Keys are ordered as the values are, with NaN above all numbers and both zeros equal.
DEVICE uint64 key_of(uint64 x) { return x; }
DEVICE uint64 key_of(int64 x) { return (uint64)x ^ 1ull << 63; }
DEVICE uint64 key_of(float x) {
  unsigned bits = x == 0 ? 0 : __float_as_uint(x);
  return x != x ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
}

// An element's place in the order: lower is better, and no two are equal.
struct Standing {
  uint64 key;
  unsigned position;

  DEVICE bool operator<(Standing other) const { return key != other.key ? key < other.key : position < other.position; }
};

DEVICE Standing standing_of(Value x, unsigned position, bool smallest) {
  return {smallest ? key_of(x) : ~key_of(x) & ~0ull >> (64 - KEY_BITS), position};
}

struct Count {
  unsigned total;
  DEVICE void join(Count other) { total += other.total; }
};

// Builds the k-th best standing bit by bit, then lists the positions that are as good, in no order.
KERNEL(MAX_THREADS) topk_select(unsigned* selected, const Element* input, const Lines lines, unsigned k, int smallest) {
  __shared__ unsigned listed[MAX_THREADS];
  if (threadIdx.x == 0) listed[threadIdx.y] = 0;
  __syncthreads();
  Line line(lines);
  int position_bits = 0;
  while (lines.length >> position_bits != 0) position_bits++;

  Standing cut = {0, 0};
  for (int bit = KEY_BITS + position_bits - 1; bit >= 0; bit--) {
    Standing trial = cut;
    if (bit >= position_bits) trial.key |= 1ull << (bit - position_bits);
    else trial.position |= 1u << bit;
    Count better = {0};
    line.each(input, [&](unsigned i, Value x) { better.total += standing_of(x, i, smallest) < trial; });
    join_line(better);
    if (better.total < k) cut = trial;
    if (better.total == k && blockDim.y == 1) {  // Nothing between the two can change the choice.
      cut = trial.position > 0 ? Standing{trial.key, trial.position - 1} : Standing{trial.key - 1, ~0u};
      break;
    }
  }
  line.each(input, [&](unsigned i, Value x) {
    if (!(cut < standing_of(x, i, smallest))) selected[line.number * k + atomicAdd(listed + threadIdx.y, 1u)] = i;
  });
}

// The threads along x take one selected element, and count the others that are better.
KERNEL(MAX_THREADS) topk_order(Element* values, int64* positions, const unsigned* selected, const Element* input,
                               const Lines lines, Divisor k, int smallest) {
  Line line(lines);
  unsigned own = lesser(line.number, lines.count * k.size - 1);
  bool stores = own == line.number && threadIdx.x == 0;
  line.outer = own;
  const unsigned* rivals = selected + own - k.split(line.outer);
  line.inner = lines.stride.split(line.outer);
  line.length = lines.length;

  auto standing = [&](unsigned i) { return standing_of(widen(input[line.at(i)]), i, smallest); };
  Standing mine = standing(selected[own]);
  Count better = {0};
  for (unsigned i = threadIdx.x; i < k.size; i += blockDim.x) better.total += standing(rivals[i]) < mine;
  join_line(better);
  if (!stores) return;
  values[line.at(better.total, k.size)] = input[line.at(mine.position)];
  positions[line.at(better.total, k.size)] = mine.position;
}
