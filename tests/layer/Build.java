// A Java program that builds and runs a kernel. It calls the loader through JNA.
import com.sun.jna.NativeLibrary;
import com.sun.jna.Pointer;

public class Build {
    static final NativeLibrary LOADER = NativeLibrary.getInstance("libOpenCL.so.1");

    static Pointer call(String name, Object... arguments) {
        return LOADER.getFunction(name).invokePointer(arguments);
    }

    public static void main(String[] words) {
        Pointer[] platform = {null}, device = {null};
        call("clGetPlatformIDs", 1, platform, null);
        call("clGetDeviceIDs", platform[0], 0xFFFFFFFFL, 1, device, null);
        Pointer context = call("clCreateContext", null, 1, device, null, null, null);
        String[] source = {"__kernel void k(__global int *out) { *out = V; }"};
        Pointer program = call("clCreateProgramWithSource", context, 1, source, null, null);
        call("clBuildProgram", program, 0, null, "-DV=42", null, null);
        Pointer kernel = call("clCreateKernel", program, "k", null);
        Pointer queue = call("clCreateCommandQueue", context, device[0], 0L, null);
        Pointer[] buffer = {call("clCreateBuffer", context, 2L, 4L, null, null)};
        call("clSetKernelArg", kernel, 0, 8L, buffer);
        call("clEnqueueNDRangeKernel", queue, kernel, 1, null, new long[] {1}, null, 0, null, null);
        int[] value = {0};
        call("clEnqueueReadBuffer", queue, buffer[0], 1, 0L, 4L, value, 0, null, null);
        System.out.println("value: " + value[0]);
    }
}
