// Runs before each script. It is a function of `log`, which writes a line, and gives what the host needs later.
(log) => {
  "use strict";

  // What scripts that were written for Node, ChirpStack or eKuiper expect to find.
  const print = (...values) => log(values.map(String).join(" ").slice(0, 1000));
  const console = { log: print, info: print, warn: print, error: print, debug: print };
  const module = { exports: {} };
  Object.assign(globalThis, { console, log: print, module, exports: module.exports });

  // These methods visit every index and cannot be interrupted. No array that fits in memory is this long.
  const maxLength = 2 ** 22;
  const apply = Reflect.apply;
  const refuseLong = (list) => {
    if (list?.length > maxLength) throw new RangeError("the array is too long");
  };
  const names = "concat copyWithin flat flatMap join reverse shift slice sort splice toLocaleString unshift";
  for (const name of names.split(" ")) {
    const method = Array.prototype[name];
    Array.prototype[name] = function (...values) {
      refuseLong(this);
      if (name === "concat") values.forEach(refuseLong);
      return apply(method, this, values);
    };
  }

  return {
    objectPrototype: Object.prototype,
    toDate: (millis) => new Date(millis),
    // Says what an object of some class stands for.
    unwrap(value) {
      if (value instanceof Date) return ["time", value.getTime()];
      if (value instanceof ArrayBuffer) return ["bytes", new Uint8Array(value)];
      if (value instanceof Uint8Array) return ["bytes", value];
      if (value instanceof Promise) throw new TypeError("a function must return its value, and not a promise");
      if (value instanceof Map) return ["value", Object.fromEntries(value)];
      if (value instanceof Set || ArrayBuffer.isView(value)) return ["value", Array.from(Object(value))];
      if (value instanceof Error) return ["value", String(value)];
      if (value instanceof Number || value instanceof String || value instanceof Boolean)
        return ["value", value.valueOf()];
      return ["value", typeof value.toJSON === "function" ? value.toJSON() : { ...value }];
    },
  };
};
