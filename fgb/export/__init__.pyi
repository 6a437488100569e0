from .columns import encode as encode
from .columns import onnx_inputs as onnx_inputs
from .lightgbm_text import to_lightgbm as to_lightgbm
from .onnx_model import to_onnx as to_onnx
from .text import to_text as to_text
