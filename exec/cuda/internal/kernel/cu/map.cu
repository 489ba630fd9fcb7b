// Runs a formula over a whole tensor.

constexpr int MAP_PER_THREAD = 4;

KERNEL(ANY_THREADS) map(IN_PLACE Output output, unsigned count) {
  unsigned first = blockIdx.x * blockDim.x * MAP_PER_THREAD + threadIdx.x;
  auto pending = fetch_run<MAP_PER_THREAD>(output, first, blockDim.x, count);
  UNROLL for (int i = 0; i < MAP_PER_THREAD; i++) pending.store(output, i, 0);
}
