// Convolution as a matrix product for each group: filters are rows, the positions in all images are columns, and
// the depth runs over channels and taps. The right operand is never made.

// Reads the patches under the window. A thread keeps to one column.
struct Patches {
  const Window& window;
  Placed placed;
  const Element* channels;
  Element held[SLICE_STEP];

  static DEVICE int down() { return own_row() * SLICE_STEP; }

  DEVICE void read(int from, int to) {
    UNROLL for (int i = 0; i < SLICE_STEP; i++) {
      unsigned depth = from + down() + i, offset;
      bool inside = placed.find(window, depth % TAPS, offset) && depth < to;
      held[i] = inside ? channels[depth / TAPS * window.image_size + offset] : Element();
    }
  }
  DEVICE void put(float* panel) const {
    UNROLL for (int i = 0; i < SLICE_STEP; i++) panel[panel_at(down() + i, own_column())] = widen(held[i]);
  }
};

KERNEL(TILE_THREADS, 2) conv(const Output output, const Element* input, const Element* weights, const Tiling tiling,
                             const Window window, unsigned groups, unsigned positions) {
  Tile tile(tiling);
  unsigned column = lesser(tile.column + own_column(), tiling.columns - 1), image = column;
  Placed placed(window, image);
  unsigned group = image * groups + tile.batch;
  AlongDepth filters(weights + tile.batch * tiling.rows * tiling.depth, tile.row, tiling.rows, tiling.depth);
  Patches patches = {window, placed, input + group * (tiling.depth / TAPS) * window.image_size};
  unsigned origin = group * tiling.rows * positions + column - image * positions;
  multiply_tile(output, tiling, tile, filters, patches, origin, positions);
}
