"""Files of Leica and Nikon, which no library writes. A stack is (z, 2 channels, y, x) of 16 bits."""

import struct
from pathlib import Path


def save_lif(path, stack, names):
    """The layout that Leica's LAS X writes: XML, and then a block of memory for each image."""
    depth, _, height, width = stack.shape
    plane_bytes = stack[0, 0].nbytes

    def text(words):
        return struct.pack("<BI", 42, len(words)) + words.encode("utf-16-le")

    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" Min="0" '
        f'Max="65535" Unit="" LUTName="Green" IsLUTInverted="0" BytesInc="{c * plane_bytes}" BitInc="0"/>'
        for c in range(2)
    )
    axes = "".join(
        f'<DimensionDescription DimID="{axis}" NumberOfElements="{count}" Origin="0" '
        f'Length="{step * (count - 1)}" Unit="m" BitInc="0" BytesInc="{stride}"/>'
        for axis, count, step, stride in [
            (1, width, 2e-7, 2),
            (2, height, 2e-7, 2 * width),
            (3, depth, -1.5e-6, stack[0].nbytes),
        ]
    )
    images = "".join(
        f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
        f"<Dimensions>{axes}</Dimensions></ImageDescription></Image></Data>"
        f'<Memory Size="{stack.nbytes}" MemoryBlockID="MemBlock_{at}"/><Children/></Element>'
        for at, name in enumerate(names)
    )
    xml = text(
        f'<LMSDataContainerHeader Version="2"><Element Name="all"><Data><Experiment/></Data>'
        f"<Children>{images}</Children></Element></LMSDataContainerHeader>"
    )
    content = struct.pack("<II", 112, len(xml)) + xml
    for at in range(len(names)):
        head = struct.pack("<BQ", 42, stack.nbytes) + text(f"MemBlock_{at}")
        content += struct.pack("<II", 112, len(head)) + head + (stack + at).tobytes()
    Path(path).write_bytes(content)


def nd2_entry(name, value):
    """A value in the tagged form of Nikon's metadata."""
    title = f"{name}\0".encode("utf-16-le")
    if isinstance(value, dict):
        inner = b"".join(map(nd2_entry, value, value.values()))
        kind, body = 11, struct.pack("<IQ", len(value), len(title) + 14 + len(inner)) + inner
        body += bytes(8 * len(value))
    elif isinstance(value, str):
        kind, body = 8, f"{value}\0".encode("utf-16-le")
    else:
        kind, layout = {bool: (1, "?"), int: (3, "<I"), float: (6, "<d")}[type(value)]
        body = struct.pack(layout, value)
    return bytes([kind, len(title) // 2]) + title + body


def save_nd2(path, stack, is_calibrated):
    depth, _, height, width = stack.shape

    def chunk(name, data):
        return struct.pack("<IIQ", 0x0ABECEDA, len(name), len(data)) + name + data

    layout = {"uiWidth": width, "uiWidthBytes": 4 * width, "uiHeight": height, "uiSequenceCount": depth}
    layout |= {"uiComp": 2, "uiBpcInMemory": 16, "uiBpcSignificant": 12}
    dyes = {
        f"a{at}": {"sDescription": dye, "pFluorescentProbe": {"m_sName": dye}}
        for at, dye in enumerate(["DAPI", "GFP"])
    }
    planes = {"uiCount": 2, "sPlaneNew": dyes}
    picture = {"bCalibrated": is_calibrated, "dCalibration": 0.2, "sPicturePlanes": planes}
    loop = {"eType": 4, "uLoopPars": {"uiCount": depth, "dZStep": 1.5}}
    chunks = {
        b"ImageAttributesLV!": nd2_entry("SLxImageAttributes", layout),
        b"ImageMetadataSeqLV|0!": nd2_entry("SLxPictureMetadata", picture),
        b"ImageMetadataLV!": nd2_entry("SLxExperiment", loop),
    }
    for z, plane in enumerate(stack):
        name = b"ImageDataSeq|%d!" % z
        chunks[name] = bytes(8) + plane.transpose(1, 2, 0).tobytes()
    content, index = chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0")), b""
    for name, data in chunks.items():
        index += name + struct.pack("<QQ", len(content), len(data))
        content += chunk(name.ljust(4072, b"\0"), data)
    index += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(content))
    Path(path).write_bytes(content + chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", index))
