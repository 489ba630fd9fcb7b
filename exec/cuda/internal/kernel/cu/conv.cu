// Convolution as a matrix product for each group: filters are rows, the positions in all images are columns, and
// the depth runs over channels and taps. The right operand is never made.

// Up to this many taps, those inside the image fit in a mask, and the host lists their offsets.
constexpr int MAX_LISTED = 64 - SLICE_STEP;
constexpr bool LISTED = TAPS <= MAX_LISTED;

// From the window's first tap, running on into the next channels for as long as a thread reads at once.
struct TapOffsets {
  int at[LISTED ? TAPS + SLICE_STEP : 1];
};

// Reads the patches under the window. A thread keeps to one column, and to one slice's part of a step.
struct Patches {
  const Window& window;
  const TapOffsets& offsets;
  Placed placed;
  const Element* channels;
  unsigned depth;
  uint64 inside = 0;  // a bit for each of the offsets
  Element held[SLICE_STEP];

  DEVICE Patches(const Window& window, const TapOffsets& offsets, Placed placed, const Element* channels, int from)
      : window(window), offsets(offsets), placed(placed), channels(channels), depth(from + own_row() * SLICE_STEP) {
    if constexpr (LISTED) {
      unsigned corner;
      UNROLL for (int i = TAPS + SLICE_STEP - 1; i >= 0; i--) inside |= (uint64)placed.find(window, i % TAPS, corner) << i;
      this->channels += (int)corner;
    }
  }

  DEVICE void read(int left) {
    left -= own_row() * SLICE_STEP;
    if constexpr (LISTED) {
      unsigned tap = depth % TAPS, wanted = inside >> tap;
      if (left < SLICE_STEP) wanted &= left > 0 ? (1 << left) - 1 : 0;
      const Element* channel = channels + depth / TAPS * window.image_size;
      UNROLL for (int i = 0; i < SLICE_STEP; i++) held[i] = wanted >> i & 1 ? channel[offsets.at[tap + i]] : Element();
    } else {
      UNROLL for (int i = 0; i < SLICE_STEP; i++) {
        unsigned offset;
        bool wanted = placed.find(window, (depth + i) % TAPS, offset) && i < left;
        held[i] = wanted ? channels[(depth + i) / TAPS * window.image_size + offset] : Element();
      }
    }
    depth += STEP;
  }
  DEVICE void put(float* panel) const {
    panel += panel_at(own_row(), own_column());
    UNROLL for (int k = 0; k < SLICE_STEP; k++) panel[k * TILE] = widen(held[k]);
  }
};

KERNEL(TILE_THREADS, 2) conv(IN_PLACE Output output, const Element* input, const Element* weights, const Tiling tiling,
                             const Window window, IN_PLACE TapOffsets offsets, unsigned groups, unsigned positions) {
  Tile tile(tiling);
  unsigned column = lesser(tile.column + own_column(), tiling.columns - 1), image = column;
  Placed placed(window, image);
  unsigned group = image * groups + tile.batch;
  AlongDepth filters(weights + tile.batch * tiling.rows * tiling.depth, tile.row, tiling.rows, tile.from, tiling.depth);
  Patches patches(window, offsets, placed, input + group * (tiling.depth / TAPS) * window.image_size, tile.from);
  unsigned origin = group * tiling.rows * positions + column - image * positions;
  multiply_tile(output, tiling, tile, filters, patches, origin, positions);
}
