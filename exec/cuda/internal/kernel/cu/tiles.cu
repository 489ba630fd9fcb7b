// The tiled matrix product beneath MatMul and Conv.
//
// A block makes a tile of 64×64 results. Its threads form four slices, each of which takes a quarter of every
// step along the depth, so that a thread has 8×8 sums and a small product still fills a multiprocessor. When there
// are too few tiles for the device, several blocks split a tile's depth, and the last to finish adds up the parts.

constexpr int TILE = 64, STEP = 32, TILE_THREADS = 256, SLICES = 4;
constexpr int SLICE_THREADS = TILE_THREADS / SLICES, SLICE_STEP = STEP / SLICES;
constexpr int PER_THREAD = TILE * TILE / TILE_THREADS;

struct Tiling {
  Four<float>* parts;  // a tile for each block
  unsigned* tickets;   // a count for each tile, zero between launches
  int rows, columns, depth;
  int stretch;  // of the depth, for each split
  Divisor splits, row_tiles, column_tiles;
};

// This block's share.
struct Tile {
  unsigned number, batch;
  int row, column, from, to;

  DEVICE Tile(const Tiling& tiling) {
    number = blockIdx.x;
    from = tiling.splits.split(number) * tiling.stretch;
    to = from + lesser(tiling.stretch, tiling.depth - from);
    batch = number;
    row = tiling.row_tiles.split(batch) * TILE;
    column = tiling.column_tiles.split(batch) * TILE;
  }
};

// A panel is one step of an operand in shared memory, depth first. The shuffle spares both kinds of reader any
// bank conflict.
DEVICE int panel_at(int depth, int across) { return depth * TILE + (across ^ (depth & ~3)); }

// Readers bring a step of an operand into registers, and later put it in a panel.
// This one reads a matrix whose rows run along the depth.
struct AlongDepth {
  const Element* rows[2];
  bool vector;
  Four<Element> held[2];

  DEVICE AlongDepth(const Element* matrix, int first, int extent, int depth) : vector(depth % 4 == 0) {
    UNROLL for (int i = 0; i < 2; i++) rows[i] = matrix + lesser(first + across(i), extent - 1) * depth;
  }
  static DEVICE int across(int i) { return threadIdx.x / 8 + 32 * i; }
  static DEVICE int down() { return threadIdx.x % 8 * 4; }

  DEVICE void read(int from, int to) {
    UNROLL for (int i = 0; i < 2; i++) held[i] = load_four(rows[i] + from + down(), to - from - down(), vector);
  }
  DEVICE void put(float* panel) const {
    UNROLL for (int i = 0; i < 2; i++) {
      UNROLL for (int j = 0; j < 4; j++) panel[panel_at(down() + j, across(i))] = widen(held[i].at[j]);
    }
  }
};

// Reads a matrix whose rows run across the depth.
struct AcrossDepth {
  const Element* columns;
  int pitch, count;
  Four<Element> held[2];

  DEVICE AcrossDepth(const Element* matrix, int first, int extent, int)
      : columns(matrix + first + across()), pitch(extent), count(extent - first - across()) {}
  static DEVICE int across() { return threadIdx.x % 16 * 4; }
  static DEVICE int down(int i) { return threadIdx.x / 16 + 16 * i; }

  DEVICE void read(int from, int to) {
    UNROLL for (int i = 0; i < 2; i++) {
      held[i] = load_four(columns + (int64)(from + down(i)) * pitch, down(i) < to - from ? count : 0, pitch % 4 == 0);
    }
  }
  DEVICE void put(float* panel) const {
    UNROLL for (int i = 0; i < 2; i++) four_at(panel + panel_at(down(i), across())) = widen(held[i]);
  }
};

// A thread's 8×8 sums: four rows from `row` and four from half a tile further on, and the same of columns.
struct Sums {
  int slice, row, column;
  Four<float> at[8][2] = {};

  // Lanes that share a row or a column are neighbours, which lets shared memory serve them together.
  DEVICE Sums() : slice(threadIdx.x / SLICE_THREADS) {
    int lane = threadIdx.x % SLICE_THREADS;
    row = 4 * ((lane >> 1 & 1) | (lane >> 3 & 6));
    column = 4 * ((lane & 1) | (lane >> 1 & 6));
  }

  DEVICE void add_step(float* left, float* right) {
    UNROLL for (int k = 0; k < SLICE_STEP; k++) {
      int depth = slice * SLICE_STEP + k;
      Four<float> a[2], b[2];
      UNROLL for (int half = 0; half < 2; half++) {
        a[half] = four_at(left + panel_at(depth, row) + half * TILE / 2);
        b[half] = four_at(right + panel_at(depth, column) + half * TILE / 2);
      }
      UNROLL for (int i = 0; i < 8; i++) {
        UNROLL for (int half = 0; half < 2; half++) add_scaled(at[i][half], a[i / 4].at[i % 4], b[half]);
      }
    }
  }
};

// In the end a thread has one column of the tile, and every fourth row.
constexpr int ROW_STEP = TILE_THREADS / TILE;
DEVICE int own_column() { return threadIdx.x % TILE; }
DEVICE int own_row() { return threadIdx.x / TILE; }

constexpr int MERGE_PITCH = TILE + 4, MERGE_FLOATS = SLICES * TILE / 2 * MERGE_PITCH;

// Adds up the slices, half a tile at a time.
DEVICE void merge_slices(const Sums& sums, float* shared, float (&totals)[PER_THREAD]) {
  UNROLL for (int half = 0; half < 2; half++) {
    __syncthreads();
    UNROLL for (int i = 0; i < 4; i++) {
      float* row = shared + (sums.slice * TILE / 2 + sums.row + i) * MERGE_PITCH + sums.column;
      four_at(row) = sums.at[4 * half + i][0];
      four_at(row + TILE / 2) = sums.at[4 * half + i][1];
    }
    __syncthreads();
    UNROLL for (int i = 0; i < PER_THREAD / 2; i++) {
      float total = 0;
      UNROLL for (int slice = 0; slice < SLICES; slice++) {
        total += shared[(slice * TILE / 2 + own_row() + i * ROW_STEP) * MERGE_PITCH + own_column()];
      }
      totals[half * PER_THREAD / 2 + i] = total;
    }
  }
}

// Adds up the splits, always in the same order, and reports whether this block is the one that did.
DEVICE bool merge_splits(const Tiling& tiling, const Tile& tile, float (&totals)[PER_THREAD]) {
  constexpr int FOURS = PER_THREAD / 4;
  __shared__ bool last;
  unsigned splits = tiling.splits.size;
  UNROLL for (int i = 0; i < FOURS; i++) {
    const float* own = totals + 4 * i;
    tiling.parts[(blockIdx.x * FOURS + i) * TILE_THREADS + threadIdx.x] = {{own[0], own[1], own[2], own[3]}};
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicAdd(tiling.tickets + tile.number, 1u) == splits - 1;
    if (last) tiling.tickets[tile.number] = 0;
    __threadfence();
  }
  __syncthreads();
  if (!last) return false;
  Four<float> merged[FOURS] = {};
  const Four<float>* parts = tiling.parts + tile.number * splits * FOURS * TILE_THREADS + threadIdx.x;
  _Pragma("unroll 4") for (unsigned split = 0; split < splits; split++) {
    UNROLL for (int i = 0; i < FOURS; i++) add_scaled(merged[i], 1, parts[(split * FOURS + i) * TILE_THREADS]);
  }
  UNROLL for (int i = 0; i < PER_THREAD; i++) totals[i] = merged[i / 4].at[i % 4];
  return true;
}

// Multiplies and stores a tile. The thread's column starts at `origin` in the output, with rows `pitch` apart.
template <class Left, class Right>
DEVICE void multiply_tile(const Output& output, const Tiling& tiling, const Tile& tile, Left left, Right right,
                          unsigned origin, unsigned pitch) {
  constexpr int PANEL = STEP * TILE;
  __shared__ Four<float> memory[MERGE_FLOATS / 4];  // which is more than the four panels
  float* shared = memory[0].at;

  Sums sums;
  left.read(tile.from, tile.to);
  right.read(tile.from, tile.to);
  int turn = 0;
  _Pragma("unroll 1") for (int remaining = tile.to - tile.from; remaining > 0; remaining -= STEP, turn ^= 1) {
    float* panels = shared + turn * 2 * PANEL;
    left.put(panels);
    right.put(panels + PANEL);
    __syncthreads();
    if (remaining > STEP) {
      left.read(tile.to - remaining + STEP, tile.to);
      right.read(tile.to - remaining + STEP, tile.to);
    }
    sums.add_step(panels, panels + PANEL);
  }

  float totals[PER_THREAD];
  merge_slices(sums, shared, totals);
  if (tiling.splits.size > 1 && !merge_splits(tiling, tile, totals)) return;
  if (tile.column + own_column() >= tiling.columns) return;

  constexpr int AT_ONCE = SLOTS <= 3 ? PER_THREAD : 4;
  UNROLL for (int done = 0; done < PER_THREAD; done += AT_ONCE) {
    Pending<AT_ONCE> pending;
    UNROLL for (int i = 0; i < AT_ONCE; i++) {
      unsigned row = tile.row + own_row() + (done + i) * ROW_STEP;
      pending.positions[i] = row < tiling.rows ? origin + row * pitch : NOWHERE;
    }
    pending.fetch(output);
    UNROLL for (int i = 0; i < AT_ONCE; i++) pending.store(output, i, totals[done + i]);
  }
}
