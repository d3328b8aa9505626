package migx;

/** The type of a tensor's elements. Those under 8 bits are packed, lowest bits first. */
public enum ElementType {
    FLOAT32(1, 32),
    UINT8(2, 8),
    INT8(3, 8),
    UINT16(4, 16),
    INT16(5, 16),
    INT32(6, 32),
    INT64(7, 64),
    BOOL(9, 8),
    FLOAT16(10, 16),
    FLOAT64(11, 64),
    UINT32(12, 32),
    UINT64(13, 64),
    BFLOAT16(16, 16),
    FLOAT8_E4M3FN(17, 8),
    FLOAT8_E4M3FNUZ(18, 8),
    FLOAT8_E5M2(19, 8),
    FLOAT8_E5M2FNUZ(20, 8),
    UINT4(21, 4),
    INT4(22, 4),
    FLOAT4_E2M1(23, 4),
    FLOAT8_E8M0(24, 8),
    UINT2(25, 2),
    INT2(26, 2),
    FLOAT6_E2M3(27, 6),
    FLOAT6_E3M2(28, 6);

    private final int number;
    private final int bits;

    ElementType(int number, int bits) {
        this.number = number;
        this.bits = bits;
    }

    /** The size of one element. */
    public int bits() {
        return bits;
    }

    /** As in migx.h and in ONNX. */
    int number() {
        return number;
    }

    static ElementType numbered(int number) {
        for (ElementType type : values()) {
            if (type.number == number) {
                return type;
            }
        }
        throw new MigxException(MigxException.Kind.VERSION, "unknown element type " + number);
    }
}
