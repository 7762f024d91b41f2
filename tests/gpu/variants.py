"""The variants of the kernels that a plan may ask for."""

from itertools import cycle

from slimnet._cuda import attention, depthwise, geometry, indexed_rows, recurrence, tiles
from slimnet._cuda.declarations import FOLD, KERNELS
from slimnet._cuda.sources import THREADS, Variant

# For each operand, whether its terms are adjacent, and how many elements are copied at once.
LAYOUTS = [(1, 4, 0, 4), (1, 1, 1, 1), (0, 4, 1, 4), (0, 1, 0, 1)]


def all_variants():
    """Return them all, but that each tile of a product comes with only one layout."""
    variants = [
        Variant("Product", element, tile.threads, (*tile[:-1], *layout))
        for element, layouts in (("float32", LAYOUTS), ("float64", LAYOUTS[1::2]))
        for tile, layout in zip(tiles.TILES[element], cycle(layouts))
    ]
    narrow, wide = recurrence.LEAST_WIDTH, recurrence.MOST_WIDTH
    cells = {"Lstm": [(narrow, 0), (128, 64), (wide, wide)], "Gru": [(narrow,), (128,), (wide,)]}
    recurrent = {cell + way: cells[cell] for cell in cells for way in ("Forward", "Backward")}
    variants += [
        Variant(name, element, recurrence.threads_for(widths), widths)
        for name in recurrent
        for element in KERNELS[name].elements
        for widths in recurrent[name]
    ]
    arguments = dict.fromkeys(recurrent, ()) | {
        "Product": [], "Depthwise": [(1,), (geometry.RUN,)],
        "DepthwiseFilterGradient": [(depthwise.TAPS, depthwise.STEPS)],
    }  # fmt: skip
    arguments |= dict.fromkeys(["SortRuns", "ListRows"], ((indexed_rows.RUN,),))
    arguments |= dict.fromkeys(["Normalize", "NormalizeGradient"], ((geometry.COLUMN_ROWS,),))
    arguments |= {name: [(n,) for n in attention.TILES] for name in KERNELS if "Attention" in name}
    return variants + [
        Variant(name, element, geometry.FOLD_THREADS if is_fold(kernel) else THREADS, tile)
        for name, kernel in KERNELS.items()
        for element in kernel.elements
        for tile in arguments.get(name, [()])
    ]


def is_fold(kernel):
    return FOLD in kernel.arguments.fields.values()
