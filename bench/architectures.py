"""Writes small networks with seeded weights whose operators the usual models lack, as folders for the benchmark.

Usage: architectures.py FOLDER
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Net:
    """An ONNX graph that is being written. A value is its name."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(1)

    def op(self, kind: str, *inputs: str, **attributes: int | float | str | Sequence[int]) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def weights(self, *shape: int, fan_in: int = 1) -> str:
        return self.constant(self.random.normal(0, fan_in**-0.5, shape).astype(np.float32))

    def conv(self, x: str, channels: int, filters: int, size: int, stride: int = 1, groups: int = 1) -> str:
        kernel = self.weights(filters, channels // groups, size, size, fan_in=channels // groups * size * size)
        bias = self.weights(filters, fan_in=100)
        return self.op("Conv", x, kernel, bias, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)

    def relu(self, x: str) -> str:
        return self.op("Relu", x)

    def linear(self, x: str, depth: int, columns: int) -> str:
        return self.op("Add", self.op("MatMul", x, self.weights(depth, columns, fan_in=depth)), self.weights(columns))

    def norm(self, x: str, width: int) -> str:
        return self.op("LayerNormalization", x, self.weights(width), self.weights(width))

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.ints(*shape))

    def permute(self, x: str, *order: int) -> str:
        return self.op("Transpose", x, perm=order)

    def slice(self, x: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", x, self.ints(start), self.ints(end), self.ints(axis))

    def stem(self, x: str, filters: int, size: int) -> str:
        x = self.relu(self.conv(x, 3, filters, size, 2))
        return self.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


def grouped(net: Net, x: str) -> str:
    """ResNeXt's bottlenecks, with 32 groups."""
    x, channels = net.stem(x, 64, 7), 64
    for width, stride in [(128, 1), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1), (1024, 2), (1024, 1)]:
        y = net.relu(net.conv(net.relu(net.conv(x, channels, width, 1)), width, width, 3, stride, 32))
        skip = x if channels == 2 * width else net.conv(x, channels, 2 * width, 1, stride)
        x, channels = net.relu(net.op("Add", net.conv(y, width, 2 * width, 1), skip)), 2 * width
    return net.op("GlobalAveragePool", x)


def shuffled(net: Net, x: str) -> str:
    """ShuffleNet V2's units."""
    x, channels = net.stem(x, 24, 3), 24
    for half, side, units in [(58, 28, 4), (116, 14, 8), (232, 7, 4)]:
        for unit in range(units):
            if unit == 0:
                left = net.relu(net.conv(net.conv(x, channels, channels, 3, 2, channels), channels, half, 1))
                right = net.conv(net.relu(net.conv(x, channels, half, 1)), half, half, 3, 2, half)
            else:
                left, right = net.slice(x, 1, 0, half), net.slice(x, 1, half, 2 * half)
                right = net.conv(net.relu(net.conv(right, half, half, 1)), half, half, 3, 1, half)
            x, channels = net.op("Concat", left, net.relu(net.conv(right, half, half, 1)), axis=1), 2 * half
            x = net.reshape(net.permute(net.reshape(x, 1, 2, half, side, side), 0, 2, 1, 3, 4), 1, channels, side, side)
    return net.op("GlobalAveragePool", x)


def transposed(net: Net, x: str) -> str:
    """A U-Net that enlarges by transposed convolutions."""
    skips, channels = [], 3
    for width in [16, 32, 64, 128]:
        skips.append((net.relu(net.conv(x, channels, width, 3)), width))
        x, channels = net.op("MaxPool", skips[-1][0], kernel_shape=[2, 2], strides=[2, 2]), width
    for skip, width in reversed(skips):
        x = net.op("ConvTranspose", x, net.weights(channels, width, 4, 4, fan_in=4 * channels), strides=[2, 2], pads=[1] * 4)
        x, channels = net.relu(net.conv(net.op("Concat", net.relu(x), skip, axis=1), 2 * width, width, 3)), width
    return net.op("Sigmoid", net.conv(x, channels, 2, 1))


def windowed(net: Net, x: str) -> str:
    """Swin's blocks: attention within shifted windows of 7 by 7."""
    width, heads, side = 96, 3, 56
    x = net.op("Conv", x, net.weights(width, 3, 4, 4, fan_in=48), strides=[4, 4])
    x = net.norm(net.permute(x, 0, 2, 3, 1), width)

    def roll(y: str, by: int) -> str:
        for axis in [1, 2] if by % side else []:
            y = net.op("Concat", net.slice(y, axis, by, side), net.slice(y, axis, 0, by), axis=axis)
        return y

    for shift in [0, 3]:
        y = net.permute(net.reshape(roll(net.norm(x, width), shift), 8, 7, 8, 7, width), 0, 2, 1, 3, 4)
        y = net.reshape(net.linear(net.reshape(y, 64, 49, width), width, 3 * width), 64, 49, 3, heads, 32)
        y = net.permute(y, 2, 0, 3, 1, 4)
        q, k, v = (net.op("Gather", y, net.constant(np.array(i, np.int64))) for i in range(3))
        scores = net.op("MatMul", net.op("Mul", q, net.constant(np.array(32**-0.5, np.float32))), net.permute(k, 0, 1, 3, 2))
        scores = net.op("Add", scores, net.weights(heads, 49, 49))
        if shift:
            scores = net.op("Add", scores, net.weights(64, 1, 49, 49))
        y = net.reshape(net.permute(net.op("MatMul", net.op("Softmax", scores), v), 0, 2, 1, 3), 64, 49, width)
        y = net.permute(net.reshape(net.linear(y, width, width), 8, 8, 7, 7, width), 0, 2, 1, 3, 4)
        x = net.op("Add", x, roll(net.reshape(y, 1, side, side, width), side - shift))
        y = net.op("Gelu", net.linear(net.norm(x, width), width, 4 * width))
        x = net.op("Add", x, net.linear(y, 4 * width, width))
    return x


def odd_channels(net: Net, x: str) -> str:
    """Separable and plain convolutions whose widths fill no vector."""
    channels = 3
    for width in [13, 27, 45, 75, 131]:
        x, channels = net.op("HardSwish", net.conv(x, channels, width, 3, 2)), width
        y = net.op("HardSwish", net.conv(x, width, 3 * width, 1))
        y = net.relu(net.conv(y, 3 * width, 3 * width, 5, 1, 3 * width))
        x = net.op("LeakyRelu", net.conv(net.op("Add", x, net.conv(y, 3 * width, width, 1)), width, width, 3))
    return net.op("GlobalAveragePool", x)


def write(folder: Path, architecture: Callable[[Net, str], str]) -> None:
    net = Net()
    output = architecture(net, "image")
    image = net.random.normal(size=(1, 3, 224, 224)).astype(np.float32)
    inputs = [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, image.shape)]
    outputs = [helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)]
    graph = helper.make_graph(net.nodes, folder.name, inputs, outputs, net.constants)
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), folder / "model.onnx")
    (result,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"image": image})
    onnx.save_tensor(numpy_helper.from_array(image), data / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(result), data / "output_0.pb")


if __name__ == "__main__":
    for each in [grouped, shuffled, transposed, windowed, odd_channels]:
        write(Path(sys.argv[1]) / each.__name__, each)
