"""The messages of a SavedModel, built from the names and numbers of the published schema.

Only the fields that are read are declared. The pool is our own, so TensorFlow's can live beside it.
"""

from __future__ import annotations

import re
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from traceonce._errors import LoadError

Message: TypeAlias = Any

ENUMS = {
    "DataType": """DT_INVALID DT_FLOAT DT_DOUBLE DT_INT32 DT_UINT8 DT_INT16 DT_INT8 DT_STRING
        DT_COMPLEX64 DT_INT64 DT_BOOL DT_QINT8 DT_QUINT8 DT_QINT32 DT_BFLOAT16 DT_QINT16 DT_QUINT16
        DT_UINT16 DT_COMPLEX128 DT_HALF DT_RESOURCE DT_VARIANT DT_UINT32 DT_UINT64""",
    "TypeSpecClass": """UNKNOWN SPARSE_TENSOR_SPEC INDEXED_SLICES_SPEC RAGGED_TENSOR_SPEC
        TENSOR_ARRAY_SPEC DATA_DATASET_SPEC DATA_ITERATOR_SPEC OPTIONAL_SPEC PER_REPLICA_SPEC
        VARIABLE_SPEC ROW_PARTITION_SPEC RESERVED REGISTERED_TYPE_SPEC EXTENSION_TYPE_SPEC""",
}
"""The values of each are numbered from 0."""

# A field is `number name type`. `[T]` is repeated, `{T}` is a map from strings, and the fields
# marked `|T` are the alternatives of a oneof named "kind".
MESSAGES = {
    "SavedModel": "2 meta_graphs [MetaGraphDef]",
    "MetaGraphDef": """1 meta_info_def MetaInfoDef, 2 graph_def GraphDef, 3 saver_def SaverDef,
        4 collection_def {CollectionDef}, 5 signature_def {SignatureDef},
        6 asset_file_def [AssetFileDef], 7 object_graph_def SavedObjectGraph""",
    "MetaInfoDef": "4 tags [string], 5 tensorflow_version string",
    "SaverDef": "1 filename_tensor_name string, 3 restore_op_name string",
    "CollectionDef": "1 node_list |NodeList, 2 bytes_list |BytesList, 5 any_list |AnyList",
    "NodeList": "1 value [string]",
    "AnyList": "1 value [Any]",
    "Any": "1 type_url string, 2 value bytes",
    "VariableDef": "1 variable_name string",
    "AssetFileDef": "1 tensor_info TensorInfo, 2 filename string",
    "SignatureDef": "1 inputs {TensorInfo}, 2 outputs {TensorInfo}, 4 defaults {TensorProto}",
    "TensorInfo": """1 name |string, 4 coo_sparse |CooSparse, 5 composite_tensor |CompositeTensor,
        2 dtype DataType, 3 tensor_shape TensorShapeProto""",
    "CooSparse": """1 values_tensor_name string, 2 indices_tensor_name string,
        3 dense_shape_tensor_name string""",
    "CompositeTensor": "1 type_spec TypeSpecProto, 2 components [TensorInfo]",
    # Graphs.
    "GraphDef": "1 node [NodeDef], 2 library FunctionDefLibrary",
    "NodeDef": "1 name string, 2 op string, 3 input [string], 5 attr {AttrValue}",
    "AttrValue": """1 list |AttrList, 2 s |bytes, 3 i |int64, 4 f |float, 5 b |bool,
        6 type |DataType, 7 shape |TensorShapeProto, 8 tensor |TensorProto,
        10 func |NameAttrList""",
    "AttrList": """2 s [bytes], 3 i [int64], 4 f [float], 5 b [bool], 6 type [DataType],
        7 shape [TensorShapeProto], 8 tensor [TensorProto], 9 func [NameAttrList]""",
    "NameAttrList": "1 name string",
    "FunctionDefLibrary": "1 function [FunctionDef], 3 registered_gradients [RegisteredGradient]",
    "RegisteredGradient": "1 gradient_func string, 2 registered_op_type string",
    "FunctionDef": """1 signature OpDef, 3 node_def [NodeDef], 4 ret {string},
        6 control_ret {string}""",
    "OpDef": "1 name string, 2 input_arg [ArgDef], 3 output_arg [ArgDef]",
    "ArgDef": "1 name string, 3 type DataType",
    "TensorShapeProto": "2 dim [Dim], 3 unknown_rank bool",
    "Dim": "1 size int64",
    "TensorProto": """1 dtype DataType, 2 tensor_shape TensorShapeProto, 4 tensor_content bytes,
        5 float_val [float], 6 double_val [double], 7 int_val [int32], 8 string_val [bytes],
        9 scomplex_val [float], 10 int64_val [int64], 11 bool_val [bool], 12 dcomplex_val [double],
        13 half_val [int32], 16 uint32_val [uint32], 17 uint64_val [uint64]""",
    # The objects of TensorFlow 2.
    "SavedObjectGraph": "1 nodes [SavedObject], 2 concrete_functions {SavedConcreteFunction}",
    "SavedObject": """1 children [ObjectReference], 4 user_object |SavedUserObject,
        5 asset |SavedAsset, 6 function |SavedFunction, 7 variable |SavedVariable,
        8 bare_concrete_function |SavedBareConcreteFunction, 9 constant |SavedConstant,
        10 resource |SavedResource, 12 captured_tensor |CapturedTensor""",
    "ObjectReference": "1 node_id int32, 2 local_name string",
    "SavedUserObject": "1 identifier string",
    "SavedAsset": "1 asset_file_def_index int32",
    "SavedFunction": "1 concrete_functions [string], 2 function_spec FunctionSpec",
    "SavedVariable": "1 dtype DataType, 2 shape TensorShapeProto, 3 trainable bool, 6 name string",
    "SavedBareConcreteFunction": """1 concrete_function_name string, 2 argument_keywords [string],
        3 allowed_positional_arguments int64, 4 function_spec FunctionSpec""",
    "SavedConstant": "1 operation string",
    "SavedResource": "1 device string",
    "CapturedTensor": "1 name string, 2 concrete_function string",
    "SavedConcreteFunction": """2 bound_inputs [int32],
        3 canonicalized_input_signature StructuredValue, 4 output_signature StructuredValue""",
    "FunctionSpec": "1 fullargspec StructuredValue, 2 is_method bool",
    "StructuredValue": """1 none_value |NoneValue, 11 float64_value |double,
        12 int64_value |sint64, 13 string_value |string, 14 bool_value |bool,
        31 tensor_shape_value |TensorShapeProto, 32 tensor_dtype_value |DataType,
        33 tensor_spec_value |TensorSpecProto, 34 type_spec_value |TypeSpecProto,
        35 bounded_tensor_spec_value |TensorSpecProto, 51 list_value |ListValue,
        52 tuple_value |ListValue, 53 dict_value |DictValue, 54 named_tuple_value |NamedTupleValue,
        55 tensor_value |TensorProto, 56 numpy_value |TensorProto""",
    "NoneValue": "",
    "TensorSpecProto": "1 name string, 2 shape TensorShapeProto, 3 dtype DataType",
    "TypeSpecProto": """1 type_spec_class TypeSpecClass, 2 type_state StructuredValue,
        3 type_spec_class_name string""",
    "ListValue": "1 values [StructuredValue]",
    "DictValue": "1 fields {StructuredValue}",
    "NamedTupleValue": "1 name string, 2 values [PairValue]",
    "PairValue": "1 key string, 2 value StructuredValue",
    # Checkpoints.
    "BundleHeaderProto": "1 num_shards int32, 2 endianness int32",
    "BundleEntryProto": """1 dtype DataType, 2 shape TensorShapeProto, 3 shard_id int32,
        4 offset int64, 5 size int64, 6 crc32c fixed32, 7 slices [TensorSliceProto]""",
    "TensorSliceProto": "1 extent [Extent]",
    "Extent": "1 start int64, 2 length |int64",
    "TrackableObjectGraph": "1 nodes [TrackableObject]",
    "TrackableObject": "2 attributes [SerializedTensor]",
    "SerializedTensor": "1 name string, 3 checkpoint_key string",
    # Records.
    "Example": "1 features Features",
    "Features": "1 feature {Feature}",
    "Feature": "1 bytes_list |BytesList, 2 float_list |FloatList, 3 int64_list |Int64List",
    "BytesList": "1 value [bytes]",
    "FloatList": "1 value [float]",
    "Int64List": "1 value [int64]",
}

REFERENCE = 100
"""Added to a dtype's number, it means a reference to a TensorFlow 1 variable of that dtype."""

_FIELD = re.compile(r"(\d+) (\w+) ([\[{|]?)(\w+)")
_Field = descriptor_pb2.FieldDescriptorProto


def _add_field(message: Message, number: str, name: str, mark: str, kind: str) -> None:
    if mark == "{":
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, "1", "key", "", "string")
        _add_field(entry, "2", "value", "", kind)
        kind = entry.name
    label = _Field.LABEL_REPEATED if mark in ("[", "{") else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=int(number), label=label)
    if kind.islower():
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if kind in ENUMS else _Field.TYPE_MESSAGE
        field.type_name = kind
    if mark == "|":
        if not message.oneof_decl:
            message.oneof_decl.add(name="kind")
        field.oneof_index = 0


def _build_pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="saved", package="tensorflow", syntax="proto3")
    for name, values in ENUMS.items():
        enum = file.enum_type.add(name=name)
        for number, value in enumerate(values.split()):
            enum.value.add(name=value, number=number)
            if name == "DataType" and number:
                enum.value.add(name=f"{value}_REF", number=number + REFERENCE)
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in _FIELD.findall(fields):
            _add_field(message, *field)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _build_pool()


def new(kind: str, **fields: Any) -> Message:
    descriptor = _POOL.FindMessageTypeByName(f"tensorflow.{kind}")
    return message_factory.GetMessageClass(descriptor)(**fields)


def parse(kind: str, data: bytes | str, what: str) -> Message:
    """A message from its binary form, or from its text. `what` names the data in an error."""
    message = new(kind)
    try:
        if isinstance(data, str):
            text_format.Parse(data, message, allow_unknown_field=True, descriptor_pool=_POOL)
        else:
            message.ParseFromString(data)
    except (DecodeError, text_format.ParseError) as cause:
        raise LoadError(f"{what} is damaged: it is not a {kind} message ({cause})") from None
    return message
