// A window that slides over RANK spatial axes. WINDOW_SIZES lists its size along each.

struct Window {
  struct {
    Divisor positions;
    int image, stride, dilation, before, after;
  } axes[RANK];
  int image_size;  // of one channel
};

DEVICE constexpr int window_size(int axis) {
  constexpr int sizes[] = {WINDOW_SIZES};
  return sizes[axis];
}

// Small windows are unrolled whole, so that all their reads are in flight together.
constexpr int TAPS_AT_ONCE = TAPS <= 49 ? TAPS : 4;

// The window at one position.
struct Placed {
  int starts[RANK];

  // Takes the position off the end of an index.
  DEVICE Placed(const Window& window, unsigned& index) {
    UNROLL for (int a = RANK - 1; a >= 0; a--) {
      starts[a] = window.axes[a].positions.split(index) * window.axes[a].stride - window.axes[a].before;
    }
  }

  // Reports whether a tap lies inside the image, or with `padded` its padding, and gives its offset in a channel.
  DEVICE bool find(const Window& window, unsigned tap, unsigned& offset, bool padded = false) const {
    bool inside = true;
    unsigned step = 1;
    offset = 0;
    UNROLL for (int a = RANK - 1; a >= 0; a--) {
      const auto& axis = window.axes[a];
      int at = starts[a] + tap % window_size(a) * axis.dilation;
      tap /= window_size(a);
      inside &= padded ? at < axis.image + axis.after : (unsigned)at < axis.image;
      offset += at * step;
      step *= axis.image;
    }
    return inside;
  }
};
