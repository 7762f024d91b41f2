"""TensorFlow Lite files: converting, loading, and the interpreter beside a plain session."""

import slimnet as sn
from benchmarks import graphs
from benchmarks.networks import NETWORKS


class TensorFlowLite:
    params = ["tiny", "mlp", "resnet8", "mobile"]
    param_names = ("network",)

    def setup(self, name):
        layers, example, _ = network = NETWORKS[name]
        config = sn.ConfigProto(intra_op_parallelism_threads=1)
        with sn.Graph().as_default():
            x = sn.placeholder(sn.float32, [1, *example])
            self.y = graphs.forward(layers, x, training=False)
            self.session = sn.Session(config=config)
            self.session.run(sn.global_variables_initializer())
        self.feeds = {x: network.batch(1)[0]}
        self.converter = sn.lite.TFLiteConverter.from_session(self.session, [x], [self.y])
        self.content = self.converter.convert()
        self.interpreter = sn.lite.Interpreter(model_content=self.content, num_threads=1)
        self.interpreter.allocate_tensors()
        self.interpreter.set_tensor(self.interpreter.get_input_details()[0]["index"], self.feeds[x])
        self.time_invoke(name)
        self.time_session_run(name)

    def time_invoke(self, name):
        self.interpreter.invoke()

    def time_session_run(self, name):
        self.session.run(self.y, self.feeds)

    def time_convert(self, name):
        self.converter.convert()

    def time_load_and_allocate(self, name):
        sn.lite.Interpreter(model_content=self.content, num_threads=1).allocate_tensors()


class Int8:
    params = ["tiny", "mlp", "resnet8", "pruned", "mobile", "wide", "lstm"]
    param_names = ("network",)

    def setup(self, name):
        content = graphs.int8_file(NETWORKS[name])
        self.interpreter = sn.lite.Interpreter(model_content=content, num_threads=1)
        self.interpreter.allocate_tensors()
        self.time_invoke(name)

    def time_invoke(self, name):
        self.interpreter.invoke()

    def time_quantize_and_convert(self, name):
        graphs.int8_file(NETWORKS[name])
