"""What lies behind `thinkact eval`. The command and its file formats are the public interface."""
