// Node's `Buffer`, `TextDecoder` and `TextEncoder`, as far as codecs use them. It is a function of `decodeUtf8`, which
// takes an array of bytes.
(decodeUtf8) => {
  "use strict";

  class Bytes extends Uint8Array {}

  const toLatin1 = (bytes) => Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
  const fromLatin1 = (text) => text.split("").map((character) => character.charCodeAt(0));
  // Node stops at the padding, and skips what is no digit.
  const fromBase64 = (text) => {
    const standard = text.split("=")[0].replaceAll("-", "+").replaceAll("_", "/");
    const digits = standard.replace(/[^A-Za-z0-9+/]/g, "");
    return fromLatin1(atob(digits.length % 4 === 1 ? digits.slice(0, -1) : digits));
  };
  const toBase64 = (bytes) => btoa(toLatin1(bytes));
  const latin1 = { toText: toLatin1, toBytes: fromLatin1 };
  const encodings = new Map(
    Object.entries({
      utf8: {
        toText: (bytes) => decodeUtf8(Array.from(bytes)),
        toBytes: (text) => fromLatin1(unescape(encodeURIComponent(text.toWellFormed()))),
      },
      hex: {
        toText: (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(""),
        // Node stops at the first pair that is not hexadecimal.
        toBytes: (text) => (text.match(/[0-9a-f]{2}/giy) ?? []).map((pair) => parseInt(pair, 16)),
      },
      base64: { toText: toBase64, toBytes: fromBase64 },
      base64url: {
        toText: (bytes) => toBase64(bytes).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", ""),
        toBytes: fromBase64,
      },
      ascii: { toText: (bytes) => toLatin1(bytes.map((byte) => byte & 0x7f)), toBytes: fromLatin1 },
      latin1,
      binary: latin1,
    }),
  );
  const encodingOf = (name) => {
    const encoding = encodings.get((name ?? "utf8").toLowerCase().replace("-", ""));
    if (!encoding) throw new TypeError(`the encoding ${name} is not one of ${[...encodings.keys()].join(", ")}`);
    return encoding;
  };

  const from = (value, encodingOrOffset, length) => {
    if (typeof value === "string") return new Bytes(encodingOf(encodingOrOffset).toBytes(value));
    if (value instanceof ArrayBuffer) return new Bytes(value, encodingOrOffset, length);
    if (typeof value !== "object" || value === null) throw new TypeError(`a Buffer cannot be made from ${value}`);
    return new Bytes(value.type === "Buffer" ? value.data : value);
  };
  const alloc = (size, filling, encoding) => {
    const pattern = typeof filling === "number" ? [filling] : from(filling ?? [], encoding);
    const bytes = new Bytes(size);
    return pattern.length === 0 ? bytes : bytes.map((_, index) => pattern[index % pattern.length]);
  };
  const copy = (source, target, offset) => {
    const part = source.subarray(0, Math.max(target.length - offset, 0));
    if (part.length > 0) target.set(part, offset);
    return part.length;
  };

  // Older codecs call it, with or without `new`.
  function Buffer(value, encodingOrOffset, length) {
    return typeof value === "number" ? alloc(value) : from(value, encodingOrOffset, length);
  }
  Object.assign(Buffer, {
    prototype: Bytes.prototype,
    from,
    alloc,
    allocUnsafe: (size) => alloc(size),
    isBuffer: (value) => value instanceof Bytes,
    byteLength: (value, encoding) => from(value, encoding).length,
    concat(parts, length = parts.reduce((sum, part) => sum + part.length, 0)) {
      const whole = new Bytes(length);
      parts.reduce((offset, part) => offset + copy(part, whole, offset), 0);
      return whole;
    },
  });

  // Gives buffers a method. `method` takes the buffer before the call's own arguments.
  const define = (name, method) => {
    const methods = {
      [name](...values) {
        return method(this, ...values);
      },
    };
    Object.assign(Bytes.prototype, methods, { [name.replace("UInt", "Uint")]: methods[name] });
  };
  define("toString", (bytes, encoding, start, end) => encodingOf(encoding).toText(bytes.subarray(start, end)));
  define("toJSON", (bytes) => ({ type: "Buffer", data: Array.from(bytes) }));
  define("slice", (bytes, start, end) => bytes.subarray(start, end));
  define("equals", (bytes, other) => bytes.length === other.length && bytes.every((byte, at) => byte === other[at]));
  define("copy", (bytes, target, offset = 0, start, end) => copy(bytes.subarray(start, end), target, offset));
  define("write", (bytes, text, ...options) => {
    const encoding = options.find((option) => typeof option === "string");
    const [offset = 0, length] = options.filter((option) => typeof option === "number");
    return copy(from(text, encoding).subarray(0, length), bytes, offset);
  });
  for (const size of [2, 4, 8]) {
    define(`swap${size * 8}`, (bytes) => {
      for (let offset = 0; offset < bytes.length; offset += size) field(bytes, offset, size).reverse();
      return bytes;
    });
  }

  const field = (bytes, offset, size) => {
    if (!(Number.isInteger(offset) && offset >= 0 && size > 0 && offset + size <= bytes.length))
      throw new RangeError(`a Buffer of ${bytes.length} bytes has no ${size} at offset ${offset}`);
    return bytes.subarray(offset, offset + size);
  };
  // Defines readNAME and writeNAME. A kind converts from and to bytes with the most significant first.
  const defineNumber = (name, kind, fixedSize) => {
    const ordered = (list) => (name.endsWith("LE") ? list.reverse() : list);
    define(`read${name}`, (bytes, offset = 0, size) =>
      kind.read(ordered(Array.from(field(bytes, offset, fixedSize ?? size)))),
    );
    define(`write${name}`, (bytes, value, offset = 0, size) => {
      const target = field(bytes, offset, fixedSize ?? size);
      target.set(ordered(kind.write(value, target.length)));
      return offset + target.length;
    });
  };
  // `wrap` is BigInt.asIntN or BigInt.asUintN, and `type` is Number or BigInt.
  const integer = (wrap, type) => ({
    read(list) {
      const bits = list.reduce((sum, byte) => (sum << 8n) | BigInt(byte), 0n);
      return type(wrap(list.length * 8, bits));
    },
    write(value, size) {
      const whole = typeof value === "bigint" ? value : BigInt(Math.trunc(value) || 0);
      if (wrap(size * 8, whole) !== whole) throw new RangeError(`${value} is out of range for ${size} bytes`);
      return Array.from({ length: size }, (_, at) => Number((whole >> BigInt(8 * (size - 1 - at))) & 0xffn));
    },
  });
  const float = (type) => ({
    read: (list) => new DataView(new Uint8Array(list).buffer)[`get${type}`](0),
    write(value, size) {
      const bytes = new Uint8Array(size);
      new DataView(bytes.buffer)[`set${type}`](0, value);
      return Array.from(bytes);
    },
  });
  for (const [name, wrap] of Object.entries({ Int: BigInt.asIntN, UInt: BigInt.asUintN })) {
    defineNumber(`${name}8`, integer(wrap, Number), 1);
    for (const order of ["BE", "LE"]) {
      defineNumber(`${name}${order}`, integer(wrap, Number));
      defineNumber(`${name}16${order}`, integer(wrap, Number), 2);
      defineNumber(`${name}32${order}`, integer(wrap, Number), 4);
      defineNumber(`Big${name}64${order}`, integer(wrap, BigInt), 8);
    }
  }
  for (const order of ["BE", "LE"]) {
    defineNumber(`Float${order}`, float("Float32"), 4);
    defineNumber(`Double${order}`, float("Float64"), 8);
  }

  class TextDecoder {
    constructor(label = "utf-8") {
      if (!/^(utf-?8|ascii)$/i.test(label)) throw new RangeError(`TextDecoder reads only UTF-8, and not ${label}`);
    }
    decode(input) {
      const bytes = input?.buffer ? from(input.buffer, input.byteOffset, input.byteLength) : from(input ?? []);
      return bytes.toString().replace(/^\uFEFF/, "");
    }
  }
  class TextEncoder {
    encode(text = "") {
      return new Uint8Array(from(String(text)));
    }
  }

  Object.assign(globalThis, { Buffer, TextDecoder, TextEncoder });
};
