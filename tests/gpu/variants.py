"""Every variant of a kernel that a plan may ask for."""

from slimnet._cuda import attention, indexed_rows, products
from slimnet._cuda.declarations import KERNELS
from slimnet._cuda.sources import Variant


def product_variant(element, tile):
    return Variant("Product", element, tile.threads, tile.arguments)


def all_variants():
    variants = [product_variant(x, tile) for x, tiles in products.TILES.items() for tile in tiles]
    tiles = {"SortRuns": [(indexed_rows.RUN,)], "ListRows": [(indexed_rows.RUN,)], "Product": []}
    tiles |= {name: [(n,) for n in attention.TILES] for name in KERNELS if "Attention" in name}
    return variants + [
        Variant(name, element, tile=tile)
        for name, kernel in KERNELS.items()
        for element in kernel.elements
        for tile in tiles.get(name, [()])
    ]
