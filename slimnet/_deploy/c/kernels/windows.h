/* Where the window of a convolution or a pool lies. Images have their channels last. */

/* A layer's images, and how its window moves over them. */
struct window {
    int32_t images, rows, columns, channels;
    int32_t out_rows, out_columns, out_channels, groups;
    int32_t row_taps, row_stride, row_dilation, top_pad;
    int32_t column_taps, column_stride, column_dilation, left_pad;
};

/* The taps of one window that fall inside the image, and the pixel under the first of them. */
struct reach {
    int32_t first_row, rows, first_column, columns, pixel;
};

/* Counts the taps along an axis that fall inside it, and moves `start` to the first of them. */
static inline int32_t taps_inside(int32_t *start, int32_t *first, int32_t size, int32_t taps,
                                  int32_t dilation)
{
    *first = 0;
    if (*start < 0) {
        *first = (dilation - 1 - *start) / dilation;
        *start += *first * dilation;
        taps -= *first;
    }
    if (*start + (taps - 1) * dilation >= size)
        taps = (size - *start + dilation - 1) / dilation;
    return taps;
}

/* Lays the window of an output pixel. Pixels are counted through all rows and images. */
static struct reach reach_of(const struct window *w, int32_t place)
{
    int32_t row = place / w->out_columns, image = row / w->out_rows;
    int32_t top = (row - image * w->out_rows) * w->row_stride - w->top_pad;
    int32_t left = (place - row * w->out_columns) * w->column_stride - w->left_pad;
    struct reach r;
    r.rows = taps_inside(&top, &r.first_row, w->rows, w->row_taps, w->row_dilation);
    r.columns = taps_inside(&left, &r.first_column, w->columns, w->column_taps, w->column_dilation);
    r.pixel = (image * w->rows + top) * w->columns + left;
    if (r.rows <= 0 || r.columns <= 0)
        r.first_row = r.rows = r.first_column = r.columns = r.pixel = 0;
    return r;
}

/* Counts a layer's output pixels. */
static inline int32_t count_places(const struct window *w)
{
    return w->images * w->out_rows * w->out_columns;
}

/* Tells which of n output pixels comes at a turn. The output may overlap the input: from below,
   if the first pixel goes first, and from above, if the last does. */
static inline int32_t place_at(int32_t turn, int32_t n, const void *x, const void *y)
{
    return (uintptr_t)y > (uintptr_t)x ? n - 1 - turn : turn;
}

/* Finds the step of a window whose tap lies on a pixel of the image, or gives -1. A transposed
   convolution has the window of its opposite, so that image is its output. */
static int32_t step_onto(const struct window *w, int32_t pixel, int32_t tap)
{
    int32_t row = pixel / w->columns % w->rows + w->top_pad;
    int32_t column = pixel % w->columns + w->left_pad;
    row -= tap / w->column_taps * w->row_dilation;
    column -= tap % w->column_taps * w->column_dilation;
    if (row < 0 || column < 0 || row % w->row_stride || column % w->column_stride)
        return -1;
    row /= w->row_stride;
    column /= w->column_stride;
    if (row >= w->out_rows || column >= w->out_columns)
        return -1;
    return (pixel / (w->rows * w->columns) * w->out_rows + row) * w->out_columns + column;
}
