"""Units 1 and 3 of pymodbus. Any other unit is silent.

modbus_server.py tcp PORT
modbus_server.py rtu DEVICE
"""

import asyncio
import sys

from pymodbus.server import ModbusSerialServer, ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice


def unit(number: int) -> SimDevice:
    coils = [SimData(0, values=[True] + [False] * 15, datatype=DataType.BITS)]
    discrete = [SimData(0, values=[False, True] + [False] * 14, datatype=DataType.BITS)]
    holding = [
        SimData(0, values=230.1, datatype=DataType.FLOAT32),
        SimData(2, values=-70000, datatype=DataType.INT32),
        SimData(4, values="PUMP", datatype=DataType.STRING),
        SimData(10, count=10, values=0, datatype=DataType.REGISTERS),
    ]
    inputs = [SimData(7, values=-50 - number, datatype=DataType.INT16)]
    return SimDevice(id=number, simdata=(coils, discrete, holding, inputs))


def silence_others(is_sending: bool, packet: bytes, unit_at: int) -> bytes:
    return b"" if is_sending and packet[unit_at] not in (1, 3) else packet


async def main(transport: str, place: str) -> None:
    units = [unit(1), unit(3)]
    if transport == "tcp":
        address = ("127.0.0.1", int(place))
        server = ModbusTcpServer(units, address=address, trace_packet=lambda *it: silence_others(*it, unit_at=6))
    else:
        server = ModbusSerialServer(
            units, port=place, baudrate=9600, trace_packet=lambda *it: silence_others(*it, unit_at=0)
        )
    await server.serve_forever(background=True)
    print("{}")
    await asyncio.Event().wait()


asyncio.run(main(*sys.argv[1:]))
