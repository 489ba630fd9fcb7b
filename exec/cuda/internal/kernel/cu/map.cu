// Runs a formula over a whole tensor.

constexpr int MAP_THREADS = 128, MAP_PER_THREAD = 4;

KERNEL(MAP_THREADS) map(IN_PLACE Output output, unsigned count) {
  unsigned first = blockIdx.x * MAP_THREADS * MAP_PER_THREAD + threadIdx.x;
  auto pending = fetch_run<MAP_PER_THREAD>(output, first, MAP_THREADS, count);
  UNROLL for (int i = 0; i < MAP_PER_THREAD; i++) pending.store(output, i, 0);
}
