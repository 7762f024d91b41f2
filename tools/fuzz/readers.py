"""For each kind of file: valid examples, its fields as a tree, and what users do with it."""

import gzip
import importlib
import io
import json
import math
import pkgutil
import struct
import zipfile
import zlib
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

import slimnet as sn
from slimnet import _deploy
from slimnet._formats import bundle, flatbuffer, model_file, table, tflite_schema
from slimnet._formats.checkpoint import write_checkpoint
from slimnet._formats.crc import masked_crc
from slimnet._formats.onnx_messages import messages as onnx_messages
from tests.deploy.networks import NETWORKS, model_and_examples
from tests.deploy.test_ends import INPUTS as MANY_INPUTS
from tests.deploy.test_ends import network as with_many_ends
from tests.deploy.test_onnx_files import write as write_onnx
from tests.deploy.test_open_sizes import NETWORKS as OPEN_NETWORKS
from tests.ops.checks import listed
from tests.ops.table import all_cases
from tools.fuzz.mutation import tree_of

# The formats load on first use, which would be too late for atheris to instrument them.
for _module in pkgutil.walk_packages(_deploy.__path__, "slimnet._deploy."):
    importlib.import_module(_module.name)

RELEASED = Path(__file__).parents[2] / "tests" / "released"
# A graph with more numbers than this is loaded, but not run.
_SMALL = 1 << 18
_OF_A_RUN = (ValueError, sn.errors.OpError)


class UnnamedFileError(Exception):
    """A refusal that does not say which file is at fault."""


@contextmanager
def may_refuse(path):
    try:
        yield
    except (ValueError, OSError, sn.errors.OpError) as error:
        if str(path) not in str(error):
            raise UnnamedFileError from error


def _is_small(operations):
    shapes = [y.sizes or () for op in operations for y in op.outputs]
    return sum(math.prod(size or 1 for size in sizes) for sizes in shapes) < _SMALL


class Reader:
    """One kind of file.

    `seeds(folder)` yields valid inputs. `check(data, folder)` raises if slimnet fails on one.
    `to_tree` and `from_tree` serve `Mutator`; with `is_untyped`, a field may take any type.
    """

    ending = ".bin"
    is_untyped = False


class ModelReader(Reader):
    def models(self):
        return (model_and_examples(name)[0] for name in NETWORKS)

    def seeds(self, folder):
        path = folder / f"seed{self.ending}"
        for model in self.models():
            # Not every format has every op.
            with suppress(ValueError):
                self.write(model, path)
                yield path.read_bytes()

    def write(self, model, path):
        model.export(path)

    def check(self, data, folder):
        path, model = folder / f"model{self.ending}", None
        path.write_bytes(data)
        with may_refuse(path):
            model = sn.load(path)
        if model is None or not _is_small(model._state.network.operations):
            return
        # An error of a run names the op, since the model no longer belongs to a file.
        with suppress(*_OF_A_RUN, FloatingPointError):
            str(model.report), model.summary()
            x = _ones_for(model)
            y = model.predict(x)
            if zlib.crc32(data) % 8 == 0:
                _train(model, x, y)


def _ones_for(model):
    return {
        name: np.ones((2, *(5 if n is None else n for n in end.shape)), end.dtype)
        for name, end in model.inputs.items()
    }


def _quantized_models():
    for name in NETWORKS:
        # Not every op has an integer form.
        with suppress(ValueError):
            model, x = model_and_examples(name)
            yield model.quantize(x)


def _train(model, x, y):
    try:
        model.fit(x, y, epochs=1, verbose=0)
    except LookupError as error:
        if "No gradient defined" not in str(error):
            raise


class Slimnet(ModelReader):
    ending = ".slimnet"
    is_untyped = True

    def seeds(self, folder):
        yield from super().seeds(folder)
        for archive in map(zipfile.ZipFile, RELEASED.glob("*.zip")):
            yield from (archive.read(x) for x in archive.namelist() if x.endswith(self.ending))

    def write(self, model, path):
        model.save(path)

    def mended(self, data):
        body = data[:12] + struct.pack("<Q", len(data)) + data[20:-4]
        return body + struct.pack("<I", zlib.crc32(body))

    def check(self, data, folder):
        super().check(self.mended(data), folder)

    def to_tree(self, data):
        header, arrays = model_file.read(io.BytesIO(self.mended(data)))
        graphs = {
            name: tree_of(sn.GraphDef().FromString(arrays.pop(name).tobytes()))
            for name in list(arrays)
            if name.startswith(("graph", "loss_graph"))
        }
        values = {
            name: {"type": array.dtype.str, "sizes": list(array.shape), "bytes": array.tobytes()}
            for name, array in arrays.items()
        }
        return {"header": header, "graphs": graphs, "values": values}

    def from_tree(self, tree):
        graphs = {name: sn.GraphDef(**x).SerializeToString() for name, x in tree["graphs"].items()}
        arrays = [(name, "|u1", [len(data)], data) for name, data in graphs.items()]
        arrays += [(name, x["type"], x["sizes"], x["bytes"]) for name, x in tree["values"].items()]
        text = json.dumps({"header": tree["header"], "arrays": [x[:3] for x in arrays]}).encode()
        start = model_file.MAGIC + struct.pack("<IQQ", model_file.VERSION, 0, len(text))
        return self.mended(b"".join([start, text, *(x[3] for x in arrays), bytes(4)]))


class Version3(Slimnet):
    """Several ends, open sizes and int8."""

    seeds = ModelReader.seeds

    def models(self):
        for network, shapes in (*OPEN_NETWORKS.values(), (with_many_ends, MANY_INPUTS)):
            model = sn.Model(network, shapes, seed=0)
            x = _ones_for(model)
            # Training settles the sizes at which costs are counted.
            with suppress(ValueError):
                _train(model, x, model.predict(x))
                yield model
        yield from _quantized_models()


class Pb(ModelReader):
    ending = ".pb"

    def message(self):
        return type(sn.GraphDef())

    def to_tree(self, data):
        return tree_of(self.message().FromString(data))

    def from_tree(self, tree):
        return self.message()(**tree).SerializeToString()


class Onnx(Pb):
    ending = ".onnx"

    def message(self):
        return onnx_messages().Model


class OldOnnx(Onnx):
    """Opsets 7 to 10, in which some of today's inputs are attributes."""

    def seeds(self, folder):
        nodes = [
            ("Conv", "x w", "a", {"pads": [1, 1, 1, 1]}),
            ("BatchNormalization", "a v v v v", "b", {"spatial": 1}),
            ("Clip", "b", "c", {"min": 0.0, "max": 6.0}),
            ("Pad", "c", "d", {"pads": [0, 0, 1, 0, 0, 0, 0, 1], "value": 0.5}),
        ]
        endings = {
            7: [("Upsample", "d", "y", {"scales": [1, 1, 2, 2], "mode": "bilinear"})],
            8: [("Slice", "d", "e", {"starts": [0, 1], "ends": [1, 3]}), ("Softmax", "e", "y")],
            9: [("Upsample", "d s", "e"), ("Flatten", "e", "f"), ("Dropout", "f", "y")],
            10: [("Resize", "d s", "e", {"mode": "linear"}), ("LogSoftmax", "e", "y")],
        }  # fmt: skip
        arrays = {"w": np.ones((3, 2, 3, 3), "f"), "v": np.ones(3, "f")}
        arrays["s"] = np.array([1, 1, 2, 2], "f")
        for opset, last in endings.items():
            path = folder / "seed.onnx"
            yield write_onnx(path, (1, 2, 4, 4), *nodes, *last, opset=opset, **arrays).read_bytes()


class QuantizedOnnx(Onnx):
    def models(self):
        return _quantized_models()


class GraphDef(Pb):
    """`import_graph_def` and a session, on every type of op: no export has the training ops."""

    def seeds(self, folder):
        for case in all_cases():
            with sn.Graph().as_default() as graph:
                arrays = [x.astype("f") if x.dtype == float else x for x in case.arrays()]
                inputs = [sn.Variable(x) for x in arrays[: case.variables]]
                inputs += [sn.placeholder(x.dtype, x.shape) for x in arrays[case.variables :]]
                outputs = [y for y in listed(case.build(*inputs)) if isinstance(y, sn.Tensor)]
                if case.order:
                    sn.gradients(outputs, inputs)
            yield graph.as_graph_def().SerializeToString()

    def check(self, data, folder):
        with sn.Graph().as_default() as graph, suppress(*_OF_A_RUN, DecodeError):
            sn.import_graph_def(self.message().FromString(data), name="")
            ops = graph.get_operations()
            if not _is_small(ops):
                return
            fed = [op.outputs[0] for op in ops if op.type == "Placeholder"]
            with sn.Session() as session:
                session.run([op for op in ops if op.type == "Assign"], self._ones(fed))
                ends = [y for op in ops for y in op.outputs or [op]]
                session.run([y for y in ends if not getattr(y, "readers", ())], self._ones(fed))

    def _ones(self, tensors):
        return {
            x: np.full([2 if n is None else n for n in x.sizes or ()], 1, x.dtype.numpy)
            for x in tensors
            if x.dtype != sn.string
        }


class TFLite(ModelReader):
    ending = ".tflite"

    def check(self, data, folder):
        if zlib.crc32(data) % 3:
            return super().check(data, folder)
        path = folder / "model.tflite"
        path.write_bytes(data)
        with may_refuse(path):
            interpreter = sn.lite.Interpreter(path)
            interpreter.allocate_tensors()
            shapes = [tensor["shape"].tolist() for tensor in interpreter.get_tensor_details()]
            if sum(map(math.prod, shapes)) < _SMALL:
                with suppress(*_OF_A_RUN):
                    interpreter.invoke()

    def _operators(self, model):
        for subgraph in model["subgraphs"]:
            for operator in subgraph["operators"]:
                code = model["operator_codes"][operator["opcode_index"]]
                kind = tflite_schema.OPERATORS[max(code["short_code"], code["code"])]
                yield operator, *tflite_schema.OPTIONS.get(kind, (0, ""))

    def to_tree(self, data):
        reader = flatbuffer.Reader(data, tflite_schema.TABLES)
        model = reader.root("Model")
        for buffer in model["buffers"]:
            buffer["data"] = bytes(buffer["data"])
        for operator, _, declaration in self._operators(model):
            operator["options"] = reader.table(declaration, operator["options"])
            operator["custom_options"] = bytes(operator["custom_options"])
        for level, name, declaration in self._index_vectors(model):
            level[name] = reader.table(declaration, level[name])
        return model

    def _index_vectors(self, model):
        for subgraph in model["subgraphs"]:
            for tensor in subgraph["tensors"]:
                for level in (tensor["sparsity"] or {}).get("levels", ()):
                    for name in ("segments", "indices"):
                        yield level, name, tflite_schema.INDEX_VECTORS[level[f"{name}_type"]]

    def from_tree(self, tree):
        for level, name, declaration in self._index_vectors(tree):
            level[name] = flatbuffer.Table(declaration, level[name] if declaration else {})
        for operator, number, declaration in self._operators(tree):
            given = operator["options"].items()
            known = {name: value for name, value in given if f" {name}:" in declaration}
            operator.update(options_type=number, options=flatbuffer.Table(declaration, known))
        return flatbuffer.encode(tflite_schema.TABLES, "Model", tree, tflite_schema.IDENTIFIER)


class PackedTFLite(TFLite):
    """Files in int8, and with sparse weights."""

    def models(self):
        return _quantized_models()

    def seeds(self, folder):
        for data in islice(TFLite().seeds(folder), 12):
            tree = self.to_tree(data)
            for tensor in tree["subgraphs"][0]["tensors"]:
                if len(tensor["shape"]) > 1 and tree["buffers"][tensor["buffer"]]["data"]:
                    tensor["sparsity"] = self._by_rows(tensor["shape"])
            yield self.from_tree(tree)
        yield from super().seeds(folder)

    def _by_rows(self, shape):
        """Describe compressed rows that happen to hold every number, in blocks of one."""
        *outer, width = shape
        dense = {"segments_type": 0, "indices_type": 0, "segments": {}, "indices": {}}
        rows = {
            "is_compressed": 1, "segments_type": 1, "indices_type": 2,
            "segments": {"values": [*range(0, math.prod(shape) + 1, width)]},
            "indices": {"values": [*range(width)] * math.prod(outer)},
        }  # fmt: skip
        levels = [*(dense | {"size": n} for n in outer), rows, dense | {"size": 1}]
        return {"order": [*range(len(levels))], "block_axes": [len(outer)], "levels": levels}


class Checkpoint(Reader):
    """An input is the length of the shard, the shard, and the index."""

    def _joined(self, shard, index):
        return struct.pack("<H", len(shard)) + shard + index

    def _split(self, data):
        end = 2 + int.from_bytes(data[:2], "little")
        return data[2:end], data[end:]

    def seeds(self, folder):
        objects = bundle.messages().ObjectGraph(
            nodes=[{"attributes": [{"full_name": "w", "checkpoint_key": "a"}]}]
        )
        values = {"a": np.eye(2), "b": np.array([b"x", b""], object), "c": np.bool_(True)}
        values["_CHECKPOINTABLE_OBJECT_GRAPH"] = objects.SerializeToString()
        write_checkpoint(folder / "seed", values)
        shard, index = self._files(folder / "seed")
        yield self._joined(shard, index)
        # Only TensorFlow stores a variable in parts.
        items, extent = table.read_table(index), [{"start": 0, "length": 2}, {}]
        whole = bundle.messages().Entry.FromString(items[b"a"])
        whole.slices.add(extent=extent)
        items[bundle.slice_key(b"a", whole.slices[0].extent)] = items[b"a"]
        yield self._joined(shard, table.write_table(items | {b"a": whole.SerializeToString()}))

    def _files(self, prefix):
        paths = bundle.shard_path(prefix, 0, 1), bundle.index_path(prefix)
        return [Path(path).read_bytes() for path in paths]

    def _mended_blocks(self, index):
        mended = bytearray(index)

        def mend(handle):
            (offset, size), _ = table.read_varints(handle, 0, 2)
            crc = masked_crc([bytes(mended[offset : offset + size + 1])])
            struct.pack_into("<I", mended, offset + size + 1, crc)
            return offset, size

        with suppress(ValueError, OverflowError, IndexError, struct.error):
            _, start = table.read_varints(index, max(len(index) - 48, 0), 2)
            place = mend(index[start:])
            for _, handle in table._block_items(bytes(mended), *place):
                mend(handle)
        return bytes(mended)

    def _mended_entry(self, stored, shard):
        with suppress(ValueError, DecodeError):
            entry = bundle.messages().Entry.FromString(stored)
            data = shard[entry.offset : entry.offset + entry.size]
            entry.crc32c = masked_crc([data])
            if entry.dtype == sn.string.as_datatype_enum:
                count = math.prod(dim.size for dim in entry.shape.dim)
                entry.crc32c = bundle.decode_strings(data, count)[1]
            return entry.SerializeToString()
        return stored

    def check(self, data, folder):
        shard, index = self._split(data)
        index, prefix = self._mended_blocks(index), folder / "model"
        with suppress(ValueError):
            items = table.read_table(index)
            index = table.write_table(
                {key: self._mended_entry(x, shard) if key else x for key, x in items.items()}
            )
        Path(bundle.shard_path(prefix, 0, 1)).write_bytes(shard)
        Path(bundle.index_path(prefix)).write_bytes(index)
        with may_refuse(prefix):
            reader = sn.train.load_checkpoint(prefix)
            reader.debug_string(), reader.get_variable_to_dtype_map()
            for name in reader.get_variable_to_shape_map():
                with may_refuse(prefix):
                    reader.get_tensor(name)
            reader.key_of("w")

    def to_tree(self, data):
        shard, index = self._split(data)
        items, kinds = table.read_table(self._mended_blocks(index)), bundle.messages()
        header = tree_of(kinds.Header.FromString(items.pop(b"")))
        entries = [
            {"key": k, "entry": tree_of(kinds.Entry.FromString(x))} for k, x in items.items()
        ]
        return {"shard": shard, "header": header, "entries": entries}

    def from_tree(self, tree):
        kinds = bundle.messages()
        items = {x["key"]: kinds.Entry(**x["entry"]).SerializeToString() for x in tree["entries"]}
        items[b""] = kinds.Header(**tree["header"]).SerializeToString()
        return self._joined(tree["shard"], table.write_table(items))


class Small(Reader):
    """IDX, events, debug dumps and the file ``checkpoint``; an input's first byte says which."""

    is_untyped = True

    def seeds(self, folder):
        images = struct.pack(">HBB3I", 0, 8, 3, 2, 2, 2) + bytes(8)
        for data in (images, gzip.compress(images), struct.pack(">HBBI", 0, 8, 1, 2) + bytes(2)):
            yield b"\0" + data
        with sn.Graph().as_default(), sn.Session() as session:
            x = sn.Variable([1.0, 2.0])
            session.run(x.initializer)
            with sn.summary.FileWriter(folder / "events") as writer:
                writer.add_summary(session.run(sn.summary.histogram("x", x)), 1)
            sn.debug.DumpingDebugWrapperSession(session, folder / "dumps").run(x * x)
            saver = sn.train.Saver()
            for step in range(2):
                saver.save(session, folder / "state" / "model", step)
        for number, pattern in enumerate(["events/*", "dumps/*/nodes.json", "state/checkpoint"], 1):
            yield bytes([number]) + next(folder.glob(pattern)).read_bytes()

    def check(self, data, folder):
        read = [self._idx, self._events, self._dump, self._state][sum(data[:1]) % 4]
        with may_refuse(folder):
            read(data[1:], folder)

    def _idx(self, data, folder):
        labels = struct.pack(">HBBI", 0, 8, 1, 2) + bytes(2)
        for split in ("train", "t10k"):
            (folder / f"{split}-images-idx3-ubyte").write_bytes(data)
            (folder / f"{split}-labels-idx1-ubyte").write_bytes(labels)
        sn.datasets.read_idx(folder)

    def _events(self, data, folder):
        mended, at = bytearray(data), 0
        with suppress(struct.error, OverflowError, IndexError):
            while True:
                (size,) = struct.unpack_from("<Q", data, at)
                struct.pack_into("<I", mended, at + 8, masked_crc([data[at : at + 8]]))
                crc = masked_crc([data[at + 12 : at + 12 + size]])
                struct.pack_into("<I", mended, at + 12 + size, crc)
                at += size + 16
        (folder / "records").write_bytes(mended)
        list(sn.train.summary_iterator(folder / "records"))

    def _dump(self, data, folder):
        (folder / "nodes.json").write_bytes(data)
        if not sn.train.checkpoint_exists(folder / "tensors"):
            write_checkpoint(folder / "tensors", {"Variable:0": np.ones(2), "mul:0": np.ones(2)})
        dump = sn.debug.DebugDumpDir(folder)
        for name in dump.nodes():
            dump.node_op_type(name), dump.node_inputs(name)
        dump.find(sn.debug.has_inf_or_nan)

    def _state(self, data, folder):
        (folder / "checkpoint").write_bytes(data)
        sn.train.load_checkpoint(folder)

    def to_tree(self, data):
        return json.loads(data[1:]) if data[0] % 4 == 2 else None

    def from_tree(self, tree):
        return b"\2" + json.dumps(tree).encode()


READERS = {
    "slimnet": Slimnet(), "checkpoint": Checkpoint(), "pb": Pb(), "graph_def": GraphDef(),
    "tflite": TFLite(), "onnx": Onnx(), "small": Small(), "version_3": Version3(),
    "packed_tflite": PackedTFLite(), "old_onnx": OldOnnx(), "quantized_onnx": QuantizedOnnx(),
}  # fmt: skip
